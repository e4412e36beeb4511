"""Write photograph-sized JPEGs of four textures, a folder for each."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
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


def write(folder, number):
    name, direction = list(CLASSES.items())[number % len(CLASSES)]
    image = picture(np.random.default_rng(number), *direction)
    image.save(folder / name / f"{number}.jpg", quality=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=640)
    options = parser.parse_args()
    for name in CLASSES:
        (options.folder / name).mkdir(parents=True)
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(write, options.folder), range(options.count), chunksize=32))
