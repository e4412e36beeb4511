"""A short cut for grey and colour JPEGs, through simplejpeg, with the same pixels as Pillow's.

Pillow's header parser and its copies cost as much as decoding a small picture. Any other JPEG,
valid or not, is left to Pillow.
"""

import functools
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from feedrate.datasets.columns import Array

_SIGNATURE = b"\xff\xd8\xff"
# Under the size at which Pillow starts to warn by default, so that it alone applies the limits.
_MOST_PIXELS = 80_000_000
# By the stored colour space: the one to decode to, and the last axis.
_OUTPUTS = {"YCbCr": ("RGB", (3,)), "Gray": ("GRAY", ())}


@functools.cache
def _simplejpeg() -> Any:
    """It has no build for the newest Pythons."""
    try:
        import simplejpeg
    except ImportError:
        return None
    return simplejpeg


def _most_pixels() -> int:
    """A program may have lowered Pillow's bound."""
    bound = getattr(sys.modules.get("PIL.Image"), "MAX_IMAGE_PIXELS", None)
    return min(bound or _MOST_PIXELS, _MOST_PIXELS)


def decode_alike(cells: Sequence[bytes | None]) -> Array | None:
    """Pictures of one size as one array, or None unless all of them take the short cut."""
    if not all(cell and cell.startswith(_SIGNATURE) for cell in cells) or not _simplejpeg():
        return None
    with suppress(ValueError, KeyError):
        headers = (_simplejpeg().decode_jpeg_header(cell)[:3] for cell in cells)
        height, width, stored = first = next(headers)
        if height * width <= _most_pixels() and all(header == first for header in headers):
            space, channels = _OUTPUTS[stored]
            pictures = np.empty((len(cells), height, width, *channels), np.uint8)
            for cell, picture in zip(cells, pictures, strict=True):
                _simplejpeg().decode_jpeg(cell, space, buffer=picture)
            return pictures
    return None
