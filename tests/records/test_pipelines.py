import io

import numpy as np
import pytest
from PIL import Image

from tests.records.builders import PHOTO_SIDE, alternating_bags, photo_bag, records_of
from tf_records.errors import InputError
from tf_records.filling import CENTRE, CORNERS, MIRRORED
from tf_records.pipelines import Framing, pixel_batches

CROPPED = Framing(28, 32)


@pytest.fixture
def records(tmp_path):
    return records_of(tmp_path, alternating_bags(photo_bag, [{"front": 1, "side": 2}] * 2))


def stored_pixels(records, bag, position):
    return np.asarray(Image.open(io.BytesIO(records.read(bag).photos[position].content)), int)


def test_crops_are_cut_from_eight_sevenths_of_the_input(records):
    assert CROPPED.scaled_size == PHOTO_SIDE
    crops = np.array([CENTRE, *CORNERS, CORNERS[1] + MIRRORED])
    (batch,) = pixel_batches(records, CROPPED, [(np.full(6, 4), crops)])
    whole = stored_pixels(records, 1, 1)
    corners = [(2, 2), (0, 0), (0, 4), (4, 0), (4, 4)]
    expected = [whole[top : top + 28, left : left + 28] for top, left in corners]
    np.testing.assert_allclose(batch, [*expected, expected[2][:, ::-1]], atol=1)


def test_batches_hold_the_rows_asked_for_in_order(records):
    wanted = [np.array([5, 0, 3]), np.array([1])]
    framing = Framing(PHOTO_SIDE, PHOTO_SIDE)
    batches = pixel_batches(records, framing, [(rows, np.full(len(rows), 0)) for rows in wanted])
    for rows, batch in zip(wanted, batches, strict=True):
        expected = [stored_pixels(records, *divmod(row, 3)) for row in rows]
        np.testing.assert_allclose(batch, expected, atol=1)


def test_a_damaged_shard_is_named_through_the_pipeline(records, tmp_path):
    shard = records.entries[0].shard
    (tmp_path / shard).write_bytes(b"")
    with pytest.raises(InputError, match=shard):
        list(pixel_batches(records, CROPPED, [(np.array([0]), np.array([CENTRE]))]))
