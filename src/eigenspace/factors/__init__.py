"""Components that are easier to read than the principal ones: rotated, and sparse."""
