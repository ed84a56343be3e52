"""Keras layers that any method may use."""
