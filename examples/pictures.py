"""A few synthetic JPEG images, so that the examples need no download."""

import io

import numpy as np
from PIL import Image


def make_jpegs(count=16, side=128):
    random = np.random.default_rng(0)
    jpegs = []
    for _ in range(count):
        coarse = random.integers(256, size=(16, 16, 3), dtype=np.uint8)
        buffer = io.BytesIO()
        Image.fromarray(coarse).resize((side, side)).save(buffer, "JPEG")
        jpegs.append(buffer.getvalue())
    return jpegs
