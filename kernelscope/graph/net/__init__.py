"""The graph without its weights: its index, and the patterns in it."""
