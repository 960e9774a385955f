"""What `lint` reports. Nothing here changes a model."""
