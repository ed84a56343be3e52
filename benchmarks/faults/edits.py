"""What people do to a photo before they send it again. Each edit has a random strength."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

Random = np.random.Generator
Edit = Callable[[Image.Image, Random], Image.Image]


def resized(photo: Image.Image, random: Random) -> Image.Image:
    return ImageOps.scale(photo, random.uniform(0.45, 0.8))


def recompressed(photo: Image.Image, random: Random) -> Image.Image:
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
    photo = ImageEnhance.Color(photo).enhance(random.uniform(0, 1.8))
    photo = ImageEnhance.Contrast(photo).enhance(random.uniform(0.7, 1.3))
    gains = random.uniform(0.75, 1.2) * random.uniform(0.9, 1.1, 3)
    return Image.fromarray((np.asarray(photo) * gains).clip(0, 255).astype(np.uint8))


def turned(photo: Image.Image, random: Random) -> Image.Image:
    return photo.rotate(random.choice([-1, 1]) * random.uniform(2, 8), Image.Resampling.BILINEAR)


def on_its_side(photo: Image.Image, random: Random) -> Image.Image:
    """Turned by one to three quarters, and half the time mirrored too."""
    photo = photo.rotate(90 * int(random.integers(1, 4)), expand=True)
    return mirrored(photo, random) if random.random() < 0.5 else photo


def captioned(photo: Image.Image, random: Random) -> Image.Image:
    photo = photo.copy()
    draw, line = ImageDraw.Draw(photo), photo.height * random.uniform(0.08, 0.15)
    top = (photo.height - line) * random.choice([0, 0.85, 1])
    if random.random() < 0.5:
        draw.rectangle((0, top, photo.width, top + line), "black")
    words = f"Taken on {random.integers(1, 28)} May"
    draw.text((line / 2, top), words, "white", ImageFont.load_default(0.8 * line))
    return photo


def framed(photo: Image.Image, random: Random) -> Image.Image:
    border = int(min(photo.size) * random.uniform(0.04, 0.14))
    return ImageOps.expand(photo, border, str(random.choice(["white", "black", "grey"])))


EDITS: tuple[Edit, ...] = (
    *(resized, recompressed, mirrored, cropped),
    *(recoloured, turned, captioned, framed, on_its_side),
)
