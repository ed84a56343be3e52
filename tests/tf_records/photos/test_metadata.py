import io

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import nested_mil_tf as mil
from tests.commands.samples import write_rows
from tf_records.bag import Photo
from tf_records.photos import preparation
from tf_records.photos.metadata import without_metadata
from tf_records.records import Records

SECRET = "at 48.85 north"


def with_metadata(file_format, seed=0, side=40, **options):
    pixels = np.random.default_rng(seed).integers(256, size=(side, side, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x8825] = {2: (48.0, 51.0, 0.0), 27: SECRET.encode()}
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", SECRET)
    file = io.BytesIO()
    options |= {"exif": exif, "comment": SECRET, "xmp": SECRET.encode(), "pnginfo": text}
    Image.fromarray(pixels).save(file, file_format, **options)
    assert SECRET.encode() in file.getvalue()
    return file.getvalue()


FILES = {
    "JPEG": with_metadata("JPEG"),
    "progressive": with_metadata("JPEG", progressive=True, restart_marker_blocks=2),
    "RGB-coded": with_metadata("JPEG", keep_rgb=True),
    "with a second picture": with_metadata("JPEG") + with_metadata("JPEG", seed=1),
    "PNG": with_metadata("PNG"),
    "WebP": with_metadata("WEBP"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_prepared_photo_has_its_pixels_and_nothing_else(name):
    stored = preparation.prepare_photo(Photo("all", FILES[name], "", ""), 448).encoded
    image = Image.open(io.BytesIO(stored))
    assert SECRET.encode() not in stored
    assert not image.getexif()
    np.testing.assert_array_equal(image, Image.open(io.BytesIO(FILES[name])))
    assert without_metadata(stored) == stored


def test_a_photo_that_was_stored_with_its_metadata_is_still_the_same_photo(tmp_path, monkeypatch):
    for number in range(8):
        (tmp_path / f"{number}.jpg").write_bytes(with_metadata("JPEG", number))
    rows = [{"bag_id": n, "path": f"{n}.jpg", "label": "ab"[n % 2]} for n in range(8)]
    source = write_rows(tmp_path / "cases.csv", rows)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(preparation, "without_metadata", bytes)
        mil.records(source, tmp_path / "records")
    before = Records(str(tmp_path / "records")).entries
    mil.records(source, tmp_path / "records", append=True)
    assert Records(str(tmp_path / "records")).entries == before
    mil.records(source, tmp_path / "records")
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.glob("records/*"))
