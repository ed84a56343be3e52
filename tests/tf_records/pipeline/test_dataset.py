import io
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.tf_records.builders import PHOTO_SIDE, alternating_bags, photo_bag, records_of
from tf_records.bag import UNTAGGED_SUB_BAG
from tf_records.errors import InputError
from tf_records.pipeline import dataset
from tf_records.pipeline.batch_plans import (
    CENTRE,
    CORNERS,
    MIRRORED,
    Sampling,
    epoch_plans,
    fill_rule,
    row_plan,
)
from tf_records.pipeline.dataset import Framing, RepeatedPhotos, pixel_batches
from tf_records.pipeline.fill import filled_plans
from tf_records.pipeline.parallel import read_ahead
from tf_records.records.retagged import Retagged

CROPPED = Framing(28, 32)


@pytest.fixture
def records(tmp_path):
    return records_of(tmp_path, alternating_bags(photo_bag, [{"front": 1, "side": 2}] * 2))


def stored_pixels(records, bag, position):
    return np.asarray(Image.open(io.BytesIO(records.read(bag).photos[position].content)), int)


def test_crops_are_cut_from_eight_sevenths_of_the_input(records):
    assert CROPPED.scaled_size == PHOTO_SIDE
    crops = np.array([CENTRE, *CORNERS, CORNERS[1] + MIRRORED])
    ((batch, _),) = pixel_batches(records, CROPPED, [replace(row_plan(np.full(6, 4)), crops=crops)])
    whole = stored_pixels(records, 1, 1)
    corners = [(2, 2), (0, 0), (0, 4), (4, 0), (4, 4)]
    expected = [whole[top : top + 28, left : left + 28] for top, left in corners]
    np.testing.assert_allclose(batch, [*expected, expected[2][:, ::-1]], atol=1)


def test_batches_hold_the_rows_asked_for_in_order(records):
    wanted = [np.array([5, 0, 3]), np.array([1])]
    framing = Framing(PHOTO_SIDE, PHOTO_SIDE)
    batches = pixel_batches(records, framing, [row_plan(rows) for rows in wanted])
    for rows, (batch, _) in zip(wanted, batches, strict=True):
        expected = [stored_pixels(records, *divmod(row, 3)) for row in rows]
        np.testing.assert_allclose(batch, expected, atol=1)


def test_retagged_photos_are_read_in_their_new_order(tmp_path):
    counts = [{"front": 1, "side": 1, UNTAGGED_SUB_BAG: 1}] * 2
    tagged = Retagged(records_of(tmp_path, alternating_bags(photo_bag, counts)), np.array([0, 1]))
    ((batch, _),) = pixel_batches(tagged, Framing(32, 32), [row_plan(np.arange(6))])
    expected = [stored_pixels(tagged, *divmod(row, 3)) for row in range(6)]
    np.testing.assert_allclose(batch, expected, atol=1)


@pytest.mark.parametrize("fill", ["masked", "random", "optimization"])
def test_photos_held_in_memory_are_those_on_disk_and_are_read_once(records, tmp_path, fill):
    sampling = Sampling([3, 3], fill, random_crops=True, mirror=True)
    plans = epoch_plans(records, np.arange(2), sampling, 1, np.random.default_rng(0))
    from_disk = list(pixel_batches(records, CROPPED, plans))
    held = RepeatedPhotos(records, CROPPED, np.arange(6))
    list(held(plans))
    (tmp_path / records.entries[0].shard).unlink()
    for ours, theirs, filled in zip(held(plans), from_disk, filled_plans(plans), strict=True):
        np.testing.assert_array_equal(ours.instances, theirs.instances)
        np.testing.assert_array_equal([ours.slots, theirs.slots], [filled.slots] * 2)


def test_no_stage_runs_python(records, monkeypatch):
    monkeypatch.setattr(records, "read", None)
    plans = epoch_plans(
        records, np.arange(2), Sampling([3, 3], "random"), 1, np.random.default_rng(0)
    )
    assert len(list(pixel_batches(records, CROPPED, plans))) == 2
    graph = dataset._pipeline_from_records(CROPPED, fill_rule(plans)).get_concrete_function().graph
    library = graph.as_graph_def().library.function
    ops = {node.op for function in library for node in function.node_def}
    assert {"TFRecordDatasetV2", "ParseExampleV2", "TopKV2", "DecodeJpeg"} <= ops
    assert not [op for op in ops if "PyFunc" in op or "Generator" in op]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:100], lambda b: b[:200] + bytes(50) + b[250:], None],
    ids=["empty", "cut", "changed", "gone"],
)
def test_a_damaged_shard_is_named_through_the_pipeline(records, tmp_path, damage):
    shard = tmp_path / records.entries[0].shard
    shard.write_bytes(damage(shard.read_bytes())) if damage else shard.unlink()
    with pytest.raises((InputError, OSError), match=shard.name):
        list(pixel_batches(records, CROPPED, [row_plan(np.arange(6))]))


def test_a_pipeline_has_no_tuner_for_its_closing_to_wait_for():
    ahead = read_ahead(tf.data.Dataset.range(5))
    assert list(ahead.as_numpy_iterator()) == [0, 1, 2, 3, 4]
    assert ahead.options().autotune.enabled is False
