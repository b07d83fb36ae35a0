"""Files as sources of rows, and rows as files."""
