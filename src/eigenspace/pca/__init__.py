"""Batch PCA: a file for each solver, the planner, and the building of the model."""
