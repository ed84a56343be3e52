"""The examples for Spark and Beam, on each one's local engine, against `predict`."""

import os
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from PIL import Image

import nested_mil_tf as mil
from nested_mil_tf.prediction.model_choice import SPOT_SHARE, ModelChoice
from tests.commands import samples

pytestmark = pytest.mark.slow

_TWINS = [f"twin{number}" for number in range(6)]


def scene(seed):
    """Returns a photo with detail enough to be told from any other."""
    coarse = np.random.default_rng(seed).integers(256, size=(8, 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((64, 64), Image.Resampling.BICUBIC)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Gives a run of two targets and a column, new cases, and `predict`'s answers for those.

    Among the cases, `thief` has a training photo, the twins share one, and `lost` has nothing.
    """
    folder = tmp_path_factory.mktemp("batch")

    def row(case, photo, view="front", age=1):
        scene(photo).save(folder / f"{photo}.png")
        return {"bag_id": case, "sub_bag": view, "path": str(folder / f"{photo}.png"), "age": age}

    known = [
        row(f"old{n}", 2 * n + side, view, n % 5) | {"code": 7 + n % 2, "cost": 10 + n % 5}
        for n in range(40)
        for side, view in enumerate(["front", "side"])
    ]
    reading = mil.SourceOptions(label_column="code", value_column="cost", input_columns=["age"])
    mil.records(pd.DataFrame(known), folder / "records", reading)
    options = mil.TrainOptions(recipe="quick", keep_columns=["age"], **samples.FROZEN)
    mil.train(folder / "records", folder / "run", options)

    # The rows of a case lie far apart.
    new = [row(f"new{n % 8}", 100 + n, "side" if n > 7 else "front", n % 8) for n in range(20)]
    new += [row("thief", 2), *(row(twin, 200) for twin in _TWINS)]
    new.append({"bag_id": "lost", "sub_bag": "front", "path": str(folder / "absent.png")})
    pd.DataFrame(new).to_parquet(folder / "new.parquet", row_group_size=5)
    model = mil.load(folder / "run")
    expected = model.predict(folder / "new.parquet")
    assert expected["code.label"].hasnans
    return SimpleNamespace(
        run=folder / "run", manifest=folder / "new.parquet", model=model, expected=expected
    )


@pytest.fixture
def run_example(made, tmp_path, monkeypatch):
    """Runs an example as a program. Gives its answers, and each process that opened the model."""
    log = tmp_path / "opened.txt"

    class LoggedChoice(ModelChoice):
        def open(self):
            with open(log, "a") as file:
                print(os.getpid(), file=file)
            return ModelChoice.open(self)

    def run(name, *flags, manifest=made.manifest, memory=None):
        log.write_text("")
        out = tmp_path / f"out{len(os.listdir(tmp_path))}"
        monkeypatch.setattr(
            mil, "load", lambda path: mil.LoadedModel(LoggedChoice(path), SPOT_SHARE, memory)
        )
        monkeypatch.setattr(sys, "argv", list(map(str, [name, made.run, manifest, out, *flags])))
        runpy.run_path(str(samples.ROOT / "examples" / name), run_name="__main__")
        answers = pyarrow.parquet.read_table(out)
        assert answers.schema.equals(as_table(made.expected, made.model).schema)
        return answers.to_pandas(ignore_metadata=True).set_index("bag_id"), log.read_text().split()[
            1:
        ]

    return run


def as_table(answers, model):
    return pa.Table.from_pandas(answers, model.schema).drop_columns("review_rank")


def assert_as_predicted(answers, made):
    """Compares all but the twins, of which another may have come first."""
    expected = (
        as_table(made.expected, made.model).to_pandas(ignore_metadata=True).set_index("bag_id")
    )
    assert sorted(answers.index) == sorted(expected.index)
    expected = expected.drop(_TWINS)
    pd.testing.assert_frame_equal(answers.loc[expected.index], expected, atol=1e-3, rtol=1e-3)
    assert answers.loc["thief", "reused_from"] == "old1"


def unflagged_twins(answers):
    return (answers.loc[_TWINS, "reused_from"] == "").sum()


def test_a_frame_without_rows_gives_the_columns_and_types_of_any_other(made):
    photos = pd.read_parquet(made.manifest)
    none, one = made.model.predict(photos[:0]), made.model.predict(photos[:1])
    assert none.empty
    assert none.dtypes.to_dict() == one.dtypes.to_dict()
    assert list(made.model.explain(photos[:0])) == list(made.model.explain(photos[:1]))


@pytest.fixture
def spark(tmp_path, monkeypatch):
    sql = pytest.importorskip("pyspark.sql")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("SPARK_LOCAL_HOSTNAME", "localhost")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("PYTHONPATH", str(samples.ROOT))
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",  # It starts sooner.
        "spark.ui.enabled": "false",
        "spark.sql.warehouse.dir": str(tmp_path / "warehouse"),
        "spark.sql.execution.arrow.maxRecordsPerBatch": "2",
    }
    with sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
        yield session


def test_spark_answers_as_predict_does_and_finds_reuse_within_a_partition(spark, run_example, made):
    answers, opened_by = run_example("score_on_spark.py", "--partitions=12")
    assert_as_predicted(answers, made)

    partitions = spark.read.parquet(str(made.manifest)).repartition(12, "bag_id")
    partition_of = dict(partitions.selectExpr("bag_id", "spark_partition_id()").collect())
    filled_count = len(set(partition_of.values()))
    assert len(opened_by) == len(set(opened_by)) < filled_count < 12
    assert 1 < unflagged_twins(answers) == len({partition_of[twin] for twin in _TWINS}) < 6


def test_beam_answers_as_predict_does_and_finds_reuse_within_a_batch(run_example, made, tmp_path):
    def run(*flags, **how):
        # Beam's default local runner downloads a program.
        return run_example("score_on_beam.py", "--runner=FnApiRunner", *flags, **how)

    answers, opened_by = run("--batch_cases=1")
    assert_as_predicted(answers, made)
    assert len(opened_by) == 1
    assert unflagged_twins(answers) == len(_TWINS)
    assert unflagged_twins(run()[0]) == 1
    assert unflagged_twins(run("--batch_cases=1", memory=tmp_path / "seen")[0]) == 1

    pd.read_parquet(made.manifest)[:0].to_parquet(tmp_path / "none.parquet")
    assert run(manifest=tmp_path / "none.parquet")[0].empty


def test_an_export_finds_no_reuse_of_a_training_photo(made, tmp_path):
    export = mil.export(made.run, tmp_path / "export", format="lite")
    answers = mil.load(export).predict(made.manifest).set_index("bag_id")
    assert answers.loc["thief", "reused_from"] == ""
    assert unflagged_twins(answers) == 1
