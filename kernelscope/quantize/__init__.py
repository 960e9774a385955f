"""Numbers: data sets, metrics, the statistics of tensors, and the remedies that keep accuracy."""
