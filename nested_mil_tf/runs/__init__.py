"""The folders that `train` and `experiment` work in. Nothing here imports TensorFlow."""
