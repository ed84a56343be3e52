"""What people do to a photo before they send it again, and new cases made of such copies.

Each edit has a random strength.
"""

import io
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from tf_records.bag import Bag, Photo
from tf_records.records import Records

Random = np.random.Generator
Edit = Callable[[Image.Image, Random], Image.Image]

_COPIES_AN_EDIT = 25


def resized(photo: Image.Image, random: Random) -> Image.Image:
    return ImageOps.scale(photo, random.uniform(0.45, 0.8))


def recompressed(photo: Image.Image, random: Random) -> Image.Image:
    """Returns the photo as a JPEG of low quality."""
    encoded = io.BytesIO()
    photo.save(encoded, "JPEG", quality=int(random.integers(20, 50)))
    return Image.open(encoded)


def mirrored(photo: Image.Image, random: Random) -> Image.Image:
    return ImageOps.mirror(photo)


def cropped(photo: Image.Image, random: Random) -> Image.Image:
    """Keeps 70% to 90% of each side, anywhere in the photo."""
    size = np.array(photo.size)
    kept = size * random.uniform(0.7, 0.9, 2)
    corner = (size - kept) * random.random(2)
    left, top, right, bottom = (int(edge) for edge in (*corner, *(corner + kept)))
    return photo.crop((left, top, right, bottom))


def recoloured(photo: Image.Image, random: Random) -> Image.Image:
    """Changes the saturation, the contrast, the brightness and the white balance."""
    photo = ImageEnhance.Color(photo).enhance(random.uniform(0, 1.8))
    photo = ImageEnhance.Contrast(photo).enhance(random.uniform(0.7, 1.3))
    gains = random.uniform(0.75, 1.2) * random.uniform(0.9, 1.1, 3)
    return Image.fromarray((np.asarray(photo) * gains).clip(0, 255).astype(np.uint8))


def turned(photo: Image.Image, random: Random) -> Image.Image:
    """Turns the photo by 2 to 8 degrees, either way."""
    return photo.rotate(random.choice([-1, 1]) * random.uniform(2, 8), Image.Resampling.BILINEAR)


def on_its_side(photo: Image.Image, random: Random) -> Image.Image:
    """Turns the photo by one to three quarters, and half the time mirrors it too."""
    photo = photo.rotate(90 * int(random.integers(1, 4)), expand=True)
    return mirrored(photo, random) if random.random() < 0.5 else photo


def captioned(photo: Image.Image, random: Random) -> Image.Image:
    """Writes a line of text at the top or near the bottom, half the time on a black band."""
    photo = photo.copy()
    draw = ImageDraw.Draw(photo)
    line_height = photo.height * random.uniform(0.08, 0.15)
    top = (photo.height - line_height) * random.choice([0, 0.85, 1])
    if random.random() < 0.5:
        draw.rectangle((0, top, photo.width, top + line_height), "black")
    words = f"Taken on {random.integers(1, 28)} May"
    draw.text((line_height / 2, top), words, "white", ImageFont.load_default(0.8 * line_height))
    return photo


def framed(photo: Image.Image, random: Random) -> Image.Image:
    border = int(min(photo.size) * random.uniform(0.04, 0.14))
    return ImageOps.expand(photo, border, str(random.choice(["white", "black", "grey"])))


EDITS: tuple[Edit, ...] = (
    resized,
    recompressed,
    mirrored,
    cropped,
    recoloured,
    turned,
    captioned,
    framed,
    on_its_side,
)


class Copy(NamedTuple):
    """A new case whose one photo is an edited copy of a training case's."""

    bag: Bag
    original_id: str


def edited_copies(records: Records, edit: Edit, random: Random) -> list[Copy]:
    """Returns copies of one photo each of some random training cases."""
    positions = random.choice(records.labelled("train"), _COPIES_AN_EDIT, replace=False)
    originals = list(records.read_all(positions))
    photos = [bag.photos[random.integers(len(bag.photos))] for bag in originals]
    copies = []
    for number, (original, photo) in enumerate(zip(originals, photos, strict=True)):
        assert isinstance(photo.content, bytes)
        pixels = Image.open(io.BytesIO(photo.content)).convert("RGB")
        edited = with_pixels(photo, edit(pixels, random))
        copies.append(Copy(Bag(f"copy {number}", photos=(edited,)), original.id))
    return copies


def with_pixels(photo: Photo, pixels: Image.Image) -> Photo:
    """Returns the photo, in the same view, with these pixels as its JPEG."""
    encoded = io.BytesIO()
    pixels.convert("RGB").save(encoded, "JPEG", quality=90)
    return replace(photo, content=encoded.getvalue())
