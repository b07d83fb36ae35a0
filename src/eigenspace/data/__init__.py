"""Anything that holds rows, as checked blocks with column names."""
