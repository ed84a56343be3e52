"""One training run, from the records to a stored model."""
