"""The user's samples, in whatever form they come, as batches that fit a model."""
