"""The map from a row to the coordinates in which a model sees it."""
