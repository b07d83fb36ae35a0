"""Delimited text: `sniff` and `layout` detect the format, and `parser` reads the rows."""
