"""A linear model in forms that other software runs: a matrix, ONNX or scikit-learn."""
