"""A manifest with every accepted form at once gives the clean manifest's predictions."""

import numpy as np
import pillow_heif
import pytest
from PIL import Image

import nested_mil_tf as mil
from tests.commands import samples
from tests.commands.samples import probabilities, read_rows

ORIENTATION = 0x0112


def saved_another_way(image, path, way):
    """Saves the same pixels in one of five lossless ways, whatever the path's suffix says."""
    if way == 0:
        exif = Image.Exif()
        exif[ORIENTATION] = 6
        image.rotate(90, expand=True).save(path, "PNG", exif=exif)
    elif way == 1:
        image.convert("RGBA").save(path, "WEBP", lossless=True)
    elif way == 2:
        pillow_heif.from_pillow(image).save(path, quality=-1, chroma=444, matrix_coefficients=0)
    elif way == 3:
        image.convert("CMYK").save(path, "TIFF")
    else:
        image.save(path, "BMP")


@pytest.fixture(scope="module")
def messy(nested, tmp_path_factory):
    folder = tmp_path_factory.mktemp("messy")
    photos = folder / "fotós [1] 100% #2"
    photos.mkdir()
    lines = []
    for number, row in enumerate(read_rows(nested.source)):
        saved_another_way(
            Image.open(nested.source.parent / row["path"]), photos / f"{number}.jpg", number % 5
        )
        view = f" {row['sub_bag'].upper()} " if number % 2 else row["sub_bag"]
        cells = [
            row["bag_id"],
            view,
            f"{photos.name}\\{number}.jpg",
            row["label"],
            row["split"].title(),
        ]
        lines.append((row["sub_bag"], ";".join(cells)))
    (folder / "empty.jpg").touch()
    (folder / "notes.jpg").write_text("not a photo")
    (folder / "cut.jpg").write_bytes((nested.source.parent / "0_0.png").read_bytes()[:200])
    bad = [f"000;side;{name}.jpg;red;test" for name in ("empty", "notes", "cut")]
    body = [line for _, line in sorted(lines, key=lambda pair: pair[0])]
    head = ["Claims, spring;;;;", ";;;;", "Claim; Sub_Bag ;PATH;Label;Split"]
    text = "\r\n".join([*head, *bad, "=1+1;front;gone.jpg;red;test", ";;;;", *body, ""])
    (folder / "claims.csv").write_text(text, encoding="utf-8-sig", newline="")
    return folder / "claims.csv"


def test_records_training_and_prediction_match_the_clean_files(nested, messy, tmp_path):
    reading = mil.SourceOptions(bag_id_column="claim")
    mil.records(messy, tmp_path / "records", reading)
    mil.train(tmp_path / "records", tmp_path / "run", nested.options)
    mil.predict(messy, tmp_path / "p.csv", reading, run=tmp_path / "run")

    first, unanswered, *others = read_rows(tmp_path / "p.csv")
    assert (first["bag_id"], first["photos_used"], first["photos_rejected"]) == ("000", "1", "3")
    assert "photos_rejected" in first["review_reason"]
    assert unanswered["review_reason"] == "photos_rejected|no_answer"
    assert (unanswered["bag_id"], unanswered["status"]) == ("'=1+1", "all_photos_rejected")
    assert (unanswered["label"], unanswered["p_red"], unanswered["review"]) == ("", "", "true")
    answered = samples.write_rows(tmp_path / "answered.csv", [first, *others])
    np.testing.assert_allclose(
        probabilities(answered), probabilities(nested.predictions), atol=1e-5
    )

    rejections = read_rows(tmp_path / "p.rejections.csv")
    assert rejections == read_rows(tmp_path / "records" / "rejections.csv")
    assert [(row["row"], row["path"]) for row in rejections] == [
        (f"claims.csv, row {number}", f"{name}.jpg")
        for number, name in enumerate(("empty", "notes", "cut", "gone"), 4)
    ]
    assert len({row["reason"] for row in rejections}) == 4
