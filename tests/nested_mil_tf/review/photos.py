"""Made-up photos with detail at every scale, as real ones have."""

import io

import numpy as np
from PIL import Image


def scene(random, tint=(1, 1, 1), side=160):
    layers = [
        Image.fromarray(random.normal(size=(cells, cells)).astype(np.float32)).resize(
            (side, side), Image.Resampling.BICUBIC
        )
        for cells in (4, 10, 24, 56)
    ]
    grey = 120 + 14 * np.sum(layers, axis=0)
    return Image.fromarray((grey[..., None] * tint).clip(0, 255).astype(np.uint8))


def jpeg(image):
    encoded = io.BytesIO()
    image.convert("RGB").save(encoded, "JPEG", quality=90)
    return encoded.getvalue()
