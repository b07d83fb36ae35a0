"""Tables in text: `sniff` finds the layout, and `parser` reads the rows."""
