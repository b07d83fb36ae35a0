"""What a model says of rows and columns: how many components, what drives them, what is unusual."""
