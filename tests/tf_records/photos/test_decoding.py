import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.tf_records.photos.samples import (
    encode,
    noise,
    oversized,
    pixels_of,
    png_chunk,
    prepare,
    raw_png,
)
from tf_records.photos.decoding import PHOTO_STATUSES, decode_photos, decode_stored, resize_photo
from tf_records.photos.preparation import RejectedPhoto

STORED_SIZE, SIDES = 12, (24, 7)
KINDS = [
    *(("JPEG", mode, {}) for mode in ("RGB", "L", "CMYK")),
    ("JPEG", "RGB", {"progressive": True, "subsampling": "4:2:2"}),
    ("MPO", "RGB", {"save_all": True, "append_images": [noise(9, 9)]}),
    *(("PNG", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "1", "P", "P2", "PA", "I;16")),
    ("PNG", "P2", {"transparency": 1}),
    ("PNG", "L", {"transparency": 128}),
    ("PNG", "1", {"transparency": 0}),
    *(("WEBP", mode, {"lossless": exact}) for mode in ("RGB", "RGBA") for exact in (False, True)),
    *(("BMP", mode, {}) for mode in ("RGB", "RGBA", "L", "P")),
]


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
def serve(encoded):
    return decode_photos(encoded, STORED_SIZE, SIDES)


def statuses(originals):
    return [PHOTO_STATUSES[code] for code in serve(originals)[1]]


def as_in_training(original, side):
    return resize_photo(decode_stored(prepare(original, STORED_SIZE).encoded), side)


def assert_served_as_in_training(originals):
    resized, status = serve(originals)
    np.testing.assert_array_equal(status, 0)
    for side, photos in zip(SIDES, resized, strict=True):
        np.testing.assert_array_equal(photos, [as_in_training(one, side) for one in originals])


@pytest.mark.parametrize(("file_format", "mode", "options"), KINDS)
def test_serving_sees_the_pixels_of_training(file_format, mode, options):
    random = np.random.default_rng(KINDS.index((file_format, mode, options)))
    sizes = [(1, 1), (23, 23), (24, 5), (3, 400), *random.integers(2, 24, (3, 2))]
    sizes += [random.integers(limit // 2, limit, 2) for limit in (47, 93, 185, 260)]
    originals = [
        encode(noise(*map(int, size), mode, seed), file_format, int(turn) or None, **options)
        for seed, (size, turn) in enumerate(zip(sizes, random.permutation(11) % 9, strict=True))
    ]
    assert_served_as_in_training([*originals, prepare(originals[-1], STORED_SIZE).encoded])


@pytest.mark.parametrize(
    ("bits", "colour_type", "samples"), [(2, 0, 1), (4, 0, 1), (16, 2, 3), (16, 4, 2), (16, 6, 4)]
)
def test_unusual_png_depths_match_too(bits, colour_type, samples):
    random = np.random.default_rng(0)
    rows = [random.bytes(bits * samples) for _ in range(5)]
    gamma = png_chunk(b"gAMA", (100_000).to_bytes(4))
    assert_served_as_in_training([raw_png(8, 5, bits, colour_type, rows, gamma)])


def test_a_cmyk_jpeg_without_adobes_marker_matches_too():
    original = encode(noise(9, 9, "CMYK"), "JPEG")
    assert_served_as_in_training([original.replace(b"Adobe", b"Other")])


@pytest.mark.parametrize("file_format", ["JPEG", "PNG"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_stored_photos_decode_as_in_pillow(file_format, mode):
    stored = encode(noise(21, 13, mode), file_format)
    np.testing.assert_array_equal(decode_stored(stored), pixels_of(stored))


@pytest.mark.parametrize("side", [9, 80])
def test_resizing_is_pillows_antialiased_bilinear(side):
    image = noise(50, 31)
    resized = resize_photo(np.asarray(image), side).numpy()
    difference = resized - np.asarray(image.resize((side, side), Image.Resampling.BILINEAR), int)
    assert resized.dtype == np.uint8
    assert np.abs(difference).max() <= 1
    assert abs(difference.mean()) < 0.1


def test_bad_photos_get_a_status_and_leave_the_others_in_order():
    good = [encode(noise(30, 20, seed=seed), "JPEG") for seed in range(2)]
    animation = encode(noise(8, 8), "WEBP", save_all=True, append_images=[noise(8, 8, seed=1)])
    unsupported = [encode(noise(8, 8), name) for name in ("HEIF", "TIFF", "GIF")]
    unsupported += [animation, encode(noise(8, 8, "1"), "BMP"), b"x"]
    formats = ("JPEG", "PNG", "WEBP", "BMP")
    unreadable = [b"", good[0][:30], *(encode(noise(30, 30), name)[:-200] for name in formats)]
    batch = [*unsupported, good[0], *unreadable, good[1], *map(oversized, formats)]
    assert statuses(batch) == (
        ["unsupported_format"] * 6 + ["ok"] + ["unreadable_photo"] * 6 + ["ok"] + ["too_large"] * 4
    )
    np.testing.assert_array_equal(serve(batch)[0][1], [as_in_training(one, 7) for one in good])


@pytest.mark.parametrize("batch", [[], [b"\xff\xd8\xff"]])
def test_there_may_be_nothing_to_decode(batch):
    resized, status = serve(tf.constant(batch, tf.string))
    assert [photos.shape for photos in resized] == [(0, 24, 24, 3), (0, 7, 7, 3)]
    assert status.numpy().tolist() == [PHOTO_STATUSES.index("unreadable_photo")] * len(batch)


def test_shapes_are_known_when_tracing():
    resized, status = serve.get_concrete_function().structured_outputs
    assert [photos.shape.as_list() for photos in resized] == [[None, 24, 24, 3], [None, 7, 7, 3]]
    assert (status.dtype, status.shape.rank) == (tf.int32, 1)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "BMP"])
def test_a_damaged_file_is_rejected_or_stored_so_that_training_can_read_it(file_format):
    random, original = np.random.default_rng(0), encode(noise(20, 14), file_format, 1)
    damaged = [original[:-cut] for cut in range(1, 14)]
    for position in [*random.integers(len(original), size=70), *range(-12, -1)]:
        damaged.append(original[:position] + random.bytes(1) + original[position + 1 :])
    damaged.append(original[:-20] + b"\xff\xe5" + original[-18:])  # A stray JPEG marker.
    assert len(statuses(damaged)) == len(damaged)
    stored = []
    for content in damaged:
        try:
            stored.append(prepare(content).encoded)
        except RejectedPhoto:
            continue
        np.testing.assert_array_equal(decode_stored(stored[-1]), pixels_of(stored[-1]))
    assert 0 < len(stored) < len(damaged)


@pytest.mark.slow
def test_a_saved_model_decodes_in_a_fresh_process(tmp_path):
    module = tf.Module()
    module.serve = serve
    tf.saved_model.save(module, str(tmp_path / "model"))
    original = encode(noise(200, 90), "JPEG", 6)
    (tmp_path / "photo").write_bytes(original)
    code = (
        "import numpy as np, tensorflow as tf; model = tf.saved_model.load('model');"
        "photo = open('photo', 'rb').read(); resized, status = model.serve([photo[:900], photo]);"
        "np.savez('out', photos=resized[0], status=status)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    out = np.load(tmp_path / "out.npz")
    assert [PHOTO_STATUSES[code] for code in out["status"]] == ["unreadable_photo", "ok"]
    np.testing.assert_array_equal(out["photos"], [as_in_training(original, 24)])
