"""Products, eigensolvers and threads. Nothing here knows of PCA."""
