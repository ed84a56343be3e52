"""Answering from a light export. Nothing here imports TensorFlow."""
