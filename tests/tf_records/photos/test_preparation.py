import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.tf_records.photos.samples import encode, noise, oversized, pixels_of, prepare
from tf_records.bag import Box
from tf_records.photos import preparation
from tf_records.photos.opening import drawable_sizes
from tf_records.photos.preparation import RejectedPhoto

FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP"]


def marked():
    """60 x 40 and black, but for white rows 4 to 16 of columns 6 to 30."""
    image = Image.new("RGB", (60, 40))
    image.paste("white", (6, 4, 30, 16))
    return image, (0.1, 0.1, 0.4, 0.5)


def white_corners(encoded):
    white = pixels_of(encoded)[..., 1] > 127
    rows, columns = np.nonzero(white)
    corners = [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]
    return tuple(np.divide(corners, white.shape * 2))


@pytest.mark.parametrize("file_format", FORMATS)
def test_formats_are_known_by_content(file_format, tmp_path):
    image, corners = marked()
    (tmp_path / "photo.txt").write_bytes(encode(image, file_format))
    prepared = prepare(str(tmp_path / "photo.txt"))
    assert (prepared.width, prepared.height) == (60, 40)
    assert Image.open(io.BytesIO(prepared.encoded)).format in ("JPEG", "PNG")
    assert white_corners(prepared.encoded) == corners


def test_the_first_frame_of_a_multi_picture_jpeg_is_used():
    image, corners = marked()
    original = encode(image, "MPO", save_all=True, append_images=[noise(60, 40)])
    assert white_corners(prepare(original).encoded) == corners


@pytest.mark.parametrize("file_format", ["JPEG", "PNG"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_small_plain_photo_is_stored_as_it_came(file_format, mode):
    original = encode(noise(31, 20, mode), file_format)
    assert prepare(original, 16).encoded == original


def test_bulky_metadata_is_not_stored():
    original = encode(noise(31, 20), "JPEG", icc_profile=bytes(200_000))
    stored = prepare(original).encoded
    assert len(stored) < 3_000
    np.testing.assert_array_equal(pixels_of(stored), pixels_of(original))


@pytest.mark.parametrize("file_format", ["JPEG", "PNG"])
@pytest.mark.parametrize(
    ("size", "stored"),
    [((31, 9), (31, 9)), ((32, 9), (16, 5)), ((9, 63), (3, 16)), ((999, 3), (16, 1))],
)
def test_photos_are_halved_to_under_twice_the_stored_size_once(file_format, size, stored):
    prepared = prepare(encode(noise(*size), file_format, orientation=3), 16)
    assert (prepared.width, prepared.height) == stored == pixels_of(prepared.encoded).shape[1::-1]
    assert prepare(prepared.encoded, 16).encoded == prepared.encoded


@pytest.mark.parametrize(
    ("image", "file_format", "expected"),
    [
        (Image.new("RGBA", (4, 4), (200, 0, 100, 51)), "PNG", (244, 204, 224)),
        (Image.new("LA", (4, 4), (0, 0)), "PNG", (255, 255, 255)),
        (Image.new("I;16", (4, 4), 0x4080), "PNG", (64, 64, 64)),
        (Image.new("I;16B", (4, 4), 0x4080), "TIFF", (64, 64, 64)),
        (Image.fromarray(np.array([[0.2, 0, 1]], np.float32)), "TIFF", (51, 51, 51)),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 55)), "TIFF", (0, 200, 200)),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 55)), "JPEG", (0, 200, 200)),
        (Image.new("RGB", (4, 4), (9, 80, 200)).quantize(), "BMP", (9, 80, 200)),
    ],
)
def test_modes_become_the_right_colour(image, file_format, expected):
    stored = pixels_of(prepare(encode(image, file_format)).encoded)
    np.testing.assert_allclose(stored[0, 0], expected, atol=file_format == "JPEG")


@pytest.mark.parametrize("file_format", FORMATS[:-1])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_turned_upright_and_boxes_stay_on_their_object(file_format, orientation):
    image, drawn = marked()
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(encode(image, "PNG", orientation))))
    expected = white_corners(encode(upright, "PNG"))
    original = encode(image, file_format, orientation)
    frames = [(expected, upright.size), (expected, None)]
    if upright.size != image.size:
        frames += [(drawn, (60, 40)), (drawn, (30, 20))]
    for corners, size in frames:
        proposals = np.array([corners], np.float32)
        prepared = prepare(
            original, boxes=(Box("dent", corners),), proposals=proposals, annotated_size=size
        )
        assert white_corners(prepared.encoded) == expected
        assert prepared.boxes == (Box("dent", pytest.approx(expected)),)
        assert prepared.proposals.dtype == np.float32
        np.testing.assert_allclose(prepared.proposals, [expected], atol=1e-6)


@pytest.mark.parametrize("boxes", [None, ()])
def test_not_annotated_stays_apart_from_annotated_with_nothing(boxes):
    prepared = prepare(encode(noise(6, 4), "JPEG", 6), boxes=boxes, annotated_size=(6, 4))
    assert prepared.boxes == boxes


def test_paths_that_hold_no_photo_are_rejected(tmp_path):
    (tmp_path / "empty.jpg").touch()
    reasons = {"": "blank path", str(tmp_path): "not a file", "a\0b": "missing file"}
    reasons |= {f"{tmp_path}/gone.jpg": "missing file", f"{tmp_path}/empty.jpg": "empty file"}
    for path, reason in reasons.items():
        with pytest.raises(RejectedPhoto, match=f"^{reason}$"):
            prepare(path)


def test_unknown_content_is_not_a_photo():
    with pytest.raises(RejectedPhoto, match=r"^not a photo$"):
        prepare(b"Dear Sir, the photos follow.")


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (encode(noise(4, 4), "GIF"), "GIF"),
        (encode(noise(4, 4), "PDF"), "PDF"),
        (encode(noise(4, 4), "JPEG2000"), "JPEG 2000"),
        (encode(noise(4, 4), "PPM"), "Netpbm"),
        (encode(noise(4, 4), "TIFF", tiffinfo={50706: b"\1\4\0\0"}), "camera RAW"),
        (encode(noise(4, 4), "TIFF", tiffinfo={254: 1, 330: 8}), "camera RAW"),
        (b"II*\0\x10\0\0\0CR\2\0", "camera RAW"),
        (b"\0\0\0\x18ftypcrx \0\0\0\1", "camera RAW"),
        (b"\0\0\0\x14ftypqt  \0\0\0\0", "video"),
        (b"\0\0\0\x20ftypisom\0\0\2\0", "video"),
        (b"8BPS\0\1", "Photoshop PSD"),
        (b"\xff\x0a\xfa\x7f", "JPEG XL"),
        (b'<?xml version="1.0"?>\n<svg width="4"/>', "SVG"),
        (b"<!DOCTYPE html><html><svg/>404</html>", "HTML"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_format_is_named(content, name):
    with pytest.raises(RejectedPhoto) as raised:
        prepare(content)
    assert str(raised.value) == f"not a photo in a supported format ({name})"


@pytest.mark.parametrize(("file_format", "brand"), [("AVIF", b"avif"), ("HEIF", b"heic")])
def test_the_brand_that_avif_and_heic_share_is_read_as_either(file_format, brand):
    image, corners = marked()
    original = encode(image, file_format).replace(b"ftyp" + brand, b"ftypmif1")
    assert original[8:12] == b"mif1"
    assert white_corners(prepare(original).encoded) == corners


@pytest.mark.parametrize("file_format", FORMATS[:-1])
@pytest.mark.parametrize(("orientation", "sizes"), [(3, [(6, 4)]), (6, [(4, 6), (6, 4)])])
def test_the_upright_size_is_known_from_the_header(file_format, orientation, sizes, tmp_path):
    (tmp_path / "photo").write_bytes(encode(noise(6, 4), file_format, orientation))
    assert drawable_sizes(str(tmp_path / "photo")) == sizes


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("stored_size", [8, 448])
def test_half_a_file_is_truncated(file_format, stored_size):
    original = encode(noise(64, 64), file_format)
    reason = r"unreadable \(AVIF\)" if file_format == "AVIF" else "truncated"
    with pytest.raises(RejectedPhoto, match=f"^{reason}$"):
        prepare(original[: len(original) // 2], stored_size)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "BMP"])
def test_too_many_pixels_are_refused_from_the_header(file_format):
    with pytest.raises(RejectedPhoto, match=r"^too many pixels \(over 250 megapixels\)$"):
        prepare(oversized(file_format))


def test_too_many_bytes_are_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(preparation, "MAX_PHOTO_BYTES", 100)
    (tmp_path / "photo.png").write_bytes(encode(noise(8, 8), "PNG"))
    with pytest.raises(RejectedPhoto, match="too many bytes"):
        prepare(str(tmp_path / "photo.png"))


def test_preparing_does_not_import_tensorflow():
    code = "import sys, tf_records.photos.preparation; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
