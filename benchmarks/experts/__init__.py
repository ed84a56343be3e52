"""The default model against AutoGluon and a stacking script, on the same folds and features.

`__main__.py` trains our side and prints the table, `handover.py` gives the peers their cases, and
`peers.py` has both peers.
"""
