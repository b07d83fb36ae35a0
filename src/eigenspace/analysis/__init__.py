"""Interpretation of a fitted model (tables, outliers) and process monitoring (T², SPE)."""
