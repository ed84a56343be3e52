"""Turns the cells of a table into features.

    cells --parse--> values --look up--> numbers --code--> features

`reader.py` takes the first two steps, and `encoder.py` the last. What differs by the kind of column
is in that kind's file: `number.py`, `category.py`, `date.py` and `text.py`.

docs/architecture.md says how to add a kind.
tests/nested_mil_tf/tabular/test_reader.py holds each kind's Python reading and graph ops equal.
"""
