"""TEMPORARY(embed): until the light export uses `Input.litert_embedder`."""

import io
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from nested_mil_tf.encoders.squares import MARGIN_ROWS as MARGIN
from nested_mil_tf.encoders.squares import SQUARE
from nested_mil_tf.encoders.squares import STRIP_ROWS as STRIP

Function = Callable[[np.ndarray], np.ndarray]


def decoded(content: bytes) -> Image.Image:
    """Of a photo that has been prepared."""
    return Image.open(io.BytesIO(content)).convert("RGB")


def resized(photo: Image.Image, height: int, width: int) -> np.ndarray:
    """In floats, as TensorFlow does: in bytes, Pillow would round between its two passes."""
    bands = [
        own.convert("F").resize((width, height), Image.Resampling.BILINEAR) for own in photo.split()
    ]
    return np.stack(list(map(np.asarray, bands)), axis=-1)


def features(
    photo: Image.Image, plan: Mapping[str, Any], parts: Mapping[str, Function]
) -> np.ndarray:
    """Without `parts`, the backbone has learnt and is in the model's own graph."""
    side, size = plan["scaled_size"], plan["image_size"]
    margin = (side - size) // 2
    pixels = resized(photo, side, side).round()[
        None, margin : margin + size, margin : margin + size
    ]
    whole = parts["whole"](pixels)[0] if parts else pixels[0]
    return _with_squares(photo, whole, plan, parts["strip"]) if "strip" in parts else whole


def _with_squares(
    photo: Image.Image, whole: np.ndarray, plan: Mapping[str, Any], strip: Function
) -> np.ndarray:
    size = np.array([photo.height, photo.width], np.float32) / SQUARE
    grid = np.maximum((size * min(np.float32(plan["side"]) / size.max(), 1)).round(), 1).astype(int)
    scaled, row = resized(photo, *grid * SQUARE), [grid, whole]
    for top in range(0, grid[0], STRIP):
        above = min(top, MARGIN)
        squares = strip(scaled[None, (top - above) * SQUARE : (top + STRIP + MARGIN) * SQUARE])
        row.append(squares[above : above + STRIP].ravel())
    most, flat = np.finfo(np.float16).max, np.concatenate(row)
    return np.pad(flat.clip(-most, most), (0, plan["shape"][0] - len(flat))).astype(np.float16)
