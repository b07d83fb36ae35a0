"""Kernel functions, the tiled kernel matrix, and the Nyström feature map."""
