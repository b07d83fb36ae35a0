"""Mergeable summaries of rows: those of disjoint sets of rows merge into that of their union."""
