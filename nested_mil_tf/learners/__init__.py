"""Estimators on arrays: linear, kernel and tree models, and the stack that weighs their scores.

Fitting runs in NumPy and writes no file. The linear and tree models of all folds are fitted in
step. A fitted model is called on arrays, or on tensors inside a graph.
"""
