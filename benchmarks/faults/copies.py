"""New cases of one photo each, edited from a training case's."""

import io
from dataclasses import replace

from PIL import Image

from benchmarks.faults.edits import Edit, Random
from tf_records.bag import Bag, Photo
from tf_records.records import Records

_COPIES = 25


def edited_copies(records: Records, edit: Edit, random: Random) -> tuple[list[Bag], list[Bag]]:
    """The training cases, and the new ones."""
    originals = list(records.read_all(random.choice(records.labelled("train"), _COPIES, False)))
    chosen = [bag.photos[random.integers(len(bag.photos))] for bag in originals]
    copies = [
        Bag(f"copy {at}", None, (with_pixels(photo, edit(_opened(photo), random)),))
        for at, photo in enumerate(chosen)
    ]
    return originals, copies


def _opened(photo: Photo) -> Image.Image:
    assert isinstance(photo.content, bytes)
    return Image.open(io.BytesIO(photo.content)).convert("RGB")


def with_pixels(photo: Photo, pixels: Image.Image) -> Photo:
    encoded = io.BytesIO()
    pixels.convert("RGB").save(encoded, "JPEG", quality=90)
    return replace(photo, content=encoded.getvalue())
