"""A model for each key. Groups are summed, solved and judged in batches."""
