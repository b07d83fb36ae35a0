"""What a model says of rows and columns: interpretation and monitoring."""
