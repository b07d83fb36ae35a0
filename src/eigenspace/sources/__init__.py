"""Anything that holds rows, as checked blocks."""
