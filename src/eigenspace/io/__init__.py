"""Reading files as sources of rows, and writing rows to files."""
