"""Dense and Lanczos eigensolvers."""
