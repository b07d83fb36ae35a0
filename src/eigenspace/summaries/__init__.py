"""What is remembered of rows. Summaries of separate rows merge into that of them all."""
