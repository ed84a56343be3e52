"""One training run, from the records to a stored model. `train.train_target` shows the steps."""
