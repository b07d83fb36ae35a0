"""PCA that outliers do not move."""
