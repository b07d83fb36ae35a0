"""Kernel functions, the kernel matrix in tiles, and the landmark map."""
