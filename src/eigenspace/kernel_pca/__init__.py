"""Kernel PCA: exact, or by the Nyström method."""
