"""Estimators on arrays: linear, kernel and tree models, and the stack that weighs their scores.

Fitting runs in NumPy and writes no file. A fitted model is called on tensors, inside a graph.
"""
