"""The scikit-learn door onto the core."""
