"""Write photograph-sized JPEGs of four textures, a folder for each."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = {"rows": (1, 0), "columns": (0, 1), "rising": (0.7, 0.7), "plain": (0, 0)}
HEIGHT, WIDTH = 480, 640


def picture(random, down, across):
    y, x = np.ogrid[:HEIGHT, :WIDTH]
    stripes = 40 * np.sin((down * y + across * x) / random.uniform(6, 12), dtype=np.float32)
    patches = Image.fromarray(random.integers(50, 200, (60, 80, 3), np.uint8))
    scene = np.asarray(patches.resize((WIDTH, HEIGHT))) + stripes[..., None]
    return Image.fromarray(scene.clip(0, 255).astype(np.uint8))


if __name__ == "__main__":
    random = np.random.default_rng(0)
    for name, direction in CLASSES.items():
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True)
        for number in range(160):
            picture(random, *direction).save(folder / f"{number}.jpg", quality=90)
