"""What to train, in which order, and the model made of it."""
