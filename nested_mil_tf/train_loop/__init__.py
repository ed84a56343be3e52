"""The one training loop, and what it stands on. It knows no method.

A method describes its training as `Phase`s (phase.py). `fit` (fit.py) runs one: it plans an epoch,
takes batches from a feed (feeds.py), runs a traced step on each (steps.py, optimiser.py), and
keeps the checkpoint (checkpoint.py) and TensorBoard (board.py) up to date. placement.py and
replicas.py say on which devices.
"""
