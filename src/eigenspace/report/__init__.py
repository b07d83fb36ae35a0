"""The report: its findings, the data of its figures, and the HTML page."""
