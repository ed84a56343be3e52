"""Turns a user's data, in any of many formats, into a `Source` of bags.

Training, appends and prediction all take these steps, which `reader.py` puts together:

    planning.py, additions.py   the flags and any stored schema -> a ReadPlan
    formats.list_cases          one pass over the files -> a CaseList, with cells as they were typed
    infer_schema.infer_schema   the CaseList -> a Schema. Prediction has the model's instead.
    read.read                   the CaseList and the Schema -> a Source

Each format has its reader in `manifests/`, `folders/`, `annotated/` or `vectors/`.
"""

from tf_records.bag import Source
from tf_records.schema import Schema
from tf_records.sources.options import SourceOptions, with_addresses
from tf_records.tables.memory_table import MemoryTable

__all__ = ["SourceOptions", "read_source"]


def read_source(
    source: str | MemoryTable,
    options: SourceOptions | None = None,
    schema: Schema | None = None,
) -> Source:
    """Recognises what `source` is, a path, an address, `tfds:NAME` or a frame, and reads it.

    Without a `schema`, as for training, it infers one from the source and the `options`. With a
    model's, it reads cases to predict: they need no targets, their columns are read as the
    model's were, and a photo that is named after one of the model's views is tagged with it.

    No photo is decoded or checked. A mistake in the data raises `InputError`.
    """
    # Imported here so that importing the options loads no reader.
    from tf_records.sources.planning import plan_prediction, plan_training
    from tf_records.sources.reader import read_planned

    source, options = with_addresses(source, options or SourceOptions())
    if schema is None:
        return read_planned(source, plan_training(source, options))
    return read_planned(source, plan_prediction(source, options, schema))
