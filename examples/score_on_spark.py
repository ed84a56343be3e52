"""Answers the cases of a Parquet manifest on Spark, and writes the answers as Parquet.

    spark-submit examples/score_on_spark.py MODEL MANIFEST OUT

Every worker needs nested-mil, and MODEL at the same path. Photos are addresses or absolute paths.
"""

import argparse
from collections.abc import Iterator

import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

import nested_mil_tf as mil


def score(photos: DataFrame, model: mil.LoadedModel, partitions: int) -> DataFrame:
    """Returns a row of answers for each case of `photos`, which has a manifest's columns."""

    def answer(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        # Spark cuts a partition into batches, even in the middle of a case.
        if frames := list(batches):
            yield model.predict(pd.concat(frames))

    whole_cases = photos.repartition(partitions, "bag_id")
    answers = whole_cases.mapInPandas(answer, from_arrow_schema(model.schema))
    # A rank holds only within its partition.
    return answers.drop("review_rank")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "manifest", "out"):
        parser.add_argument(name)
    parser.add_argument("--partitions", type=int, default=64)
    flags = parser.parse_args()

    spark = SparkSession.builder.getOrCreate()
    # A model travels as its path, and each worker process opens it once.
    model = mil.load(flags.model)
    score(spark.read.parquet(flags.manifest), model, flags.partitions).write.parquet(flags.out)


if __name__ == "__main__":
    main()
