"""Arrays, devices, threads and tuned products. Nothing here knows of PCA."""
