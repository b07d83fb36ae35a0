"""Preprocessing: the map from a raw row to a model's input coordinates."""
