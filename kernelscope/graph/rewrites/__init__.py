"""Changes of form that leave a model's arithmetic as it was. Each has one file, and one line in `catalogue`."""
