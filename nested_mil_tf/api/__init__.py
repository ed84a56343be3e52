"""The public functions: one for each command, and `fit` and `load`."""
