"""Arrays, devices, threads and tuned matrix products. Nothing here is specific to PCA."""
