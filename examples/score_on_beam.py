"""Answers the cases of a Parquet manifest on Beam, and writes the answers as Parquet.

    python examples/score_on_beam.py MODEL MANIFEST OUT --runner=FnApiRunner

Every worker needs nested-mil, and MODEL at the same path. Photos are addresses or absolute paths.
"""

import argparse
from collections.abc import Iterable
from typing import Any

import apache_beam as beam
import pandas as pd
import pyarrow as pa
from apache_beam.options.pipeline_options import PipelineOptions

import nested_mil_tf as mil

Row = dict[str, Any]


def answer(cases: list[Iterable[Row]], model: mil.LoadedModel, schema: pa.Schema) -> pa.Table:
    """Returns a row of answers for each case, which is given as its rows of the manifest."""
    photos = pd.DataFrame([row for case in cases for row in case])
    return pa.Table.from_pandas(model.predict(photos), schema)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for name in ("model", "manifest", "out"):
        parser.add_argument(name)
    parser.add_argument("--batch_cases", type=int, default=1000)
    flags, beam_flags = parser.parse_known_args()

    # A model travels as its path, and each worker process opens it once.
    model = mil.load(flags.model)
    # A rank holds only within its batch.
    schema = pa.schema(field for field in model.schema if field.name != "review_rank")
    with beam.Pipeline(options=PipelineOptions(beam_flags)) as pipeline:
        (
            pipeline
            | beam.io.ReadFromParquet(flags.manifest)
            | "Gather each case's rows" >> beam.GroupBy(lambda row: row["bag_id"])
            | beam.Values()
            | beam.BatchElements(flags.batch_cases, flags.batch_cases)
            | beam.Map(answer, model, schema)
            | beam.io.WriteToParquetBatched(f"{flags.out}/part", schema)
        )


if __name__ == "__main__":
    main()
