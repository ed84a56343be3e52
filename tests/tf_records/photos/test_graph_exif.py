import io
import struct

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.tf_records.photos.samples import encode, noise, png_chunk
from tf_records.photos.graph_exif import exif_orientation, jpeg_exif, png_exif, webp_exif
from tf_records.photos.orientation import read_orientation


def in_graph(function):
    traced = tf.function(function, input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
    return lambda data: traced(data).numpy()


graph_orientation = in_graph(exif_orientation)


def exif_block(orientation, order, random):
    """The orientation among other entries, in a directory at a random offset."""
    kind, field = (3, "H2x") if random.random() < 0.7 else (4, "I")
    entries = [struct.pack(f"{order}HHI{field}", 0x0112, kind, 1, orientation)]
    for tag in random.choice([0x0100, 0x0101, 0x0128, 0x1201], random.integers(5), replace=False):
        entries.append(struct.pack(f"{order}HHIH2x", tag, 3, 1, random.integers(1, 9)))
    random.shuffle(entries)
    gap = random.bytes(random.integers(300))
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(gap))
    table = struct.pack(f"{order}H", len(entries)) + b"".join(entries)
    return b"Exif\0\0" + header + gap + table + bytes(4)


def jpeg_segment(kind, data):
    return bytes([0xFF, kind]) + struct.pack(">H", len(data) + 2) + data


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("orientation", range(1, 9))
def test_both_readers_agree_with_pillow(order, orientation):
    random = np.random.default_rng(orientation)
    for _ in range(10):
        block = exif_block(orientation, order, random)
        pillow = Image.Exif()
        pillow.load(block)
        assert read_orientation(block) == graph_orientation(block) == pillow[0x0112] == orientation


def test_absent_and_impossible_orientations_mean_upright():
    random = np.random.default_rng(0)
    blocks = [exif_block(value, ">", random) for value in (0, 9, 0x0600)]
    for block in [*blocks, b"", b"Exif\0\0", Image.Exif().tobytes(), random.bytes(99)]:
        assert read_orientation(block) == graph_orientation(block) == 1


def test_both_readers_agree_on_damaged_blocks():
    random = np.random.default_rng(0)
    answers = []
    for _ in range(600):
        block = bytearray(exif_block(6, random.choice(["<", ">"]), random))
        for position in random.integers(-30, 14, random.integers(4)):
            block[position] = random.choice([0, 1, 4, 0x80, 0xFF])
        damaged = bytes(block[: len(block) - random.choice([0, random.integers(40)])])
        answers.append(read_orientation(damaged))
        assert graph_orientation(damaged) == answers[-1], damaged
    assert min(answers.count(1), answers.count(6)) > 100


def test_jpeg_exif_is_found_behind_other_segments_and_padding():
    random, find, plain = np.random.default_rng(0), in_graph(jpeg_exif), encode(noise(8, 8), "JPEG")
    decoy = jpeg_segment(0xE1, exif_block(3, "<", random))
    others = [
        jpeg_segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0<x/>"),
        jpeg_segment(0xFE, decoy),
        jpeg_segment(0xE5, random.bytes(60_000)),
        b"\xff\xff",
    ]
    for _ in range(30):
        before = b"".join(others[index] for index in random.integers(4, size=random.integers(5)))
        block = exif_block(6, ">", random)
        photo = plain[:2] + before + jpeg_segment(0xE1, block) + plain[2:]
        assert find(photo) == Image.open(io.BytesIO(photo)).info["exif"] == block
        assert find(plain[:2] + before + plain[2:] + decoy) == b""
        assert block.startswith(find(photo[: random.integers(len(photo))]))


def test_png_exif_is_found_before_or_after_the_pixels():
    find, plain = in_graph(png_exif), encode(noise(8, 8), "PNG")
    block = exif_block(6, "<", np.random.default_rng(0))[6:]
    for position in (33, -12):
        assert find(plain[:position] + png_chunk(b"eXIf", block) + plain[position:]) == block
    assert find(plain) == b""


def test_webp_exif_is_found_behind_chunks_of_odd_length():
    find, block = in_graph(webp_exif), exif_block(6, "<", np.random.default_rng(0))
    for profile in (b"odd", b"even"):
        assert find(encode(noise(8, 8), "WEBP", exif=block, icc_profile=profile)) == block[6:]
    assert find(encode(noise(8, 8), "WEBP")) == b""
