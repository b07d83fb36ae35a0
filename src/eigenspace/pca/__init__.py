"""Batch PCA: one file per solver, the planner, rank selection, imputation and model building."""
