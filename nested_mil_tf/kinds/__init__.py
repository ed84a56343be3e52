"""Kinds of answer and of instance, as a model's callers see them. Imports no TensorFlow."""
