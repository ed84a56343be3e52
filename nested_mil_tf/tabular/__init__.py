"""Turns the cells of a table into features.

    cells --parse--> values --look up--> numbers --code--> features

`reader.py` takes the first two steps, and `encoder.py` the last. What differs by the kind of column
is in that kind's file: `number.py`, `category.py`, `date.py` and `text.py`.

To add a kind:

1. Write its `Coding` in a new file here. `base.py` says what that needs, and `category.py` is a
   short example.
2. List it in `CODINGS`, in `reader.py`.
3. Add its name to `ColumnKind` in tf_records/schema.py, and to the kinds that `--column_kinds`
   takes in tf_records/tables/column_kinds.py, where `infer_kind` may also learn to recognise it.

tests/nested_mil_tf/tabular/test_reader.py then holds its Python reading and its graph ops equal.
"""
