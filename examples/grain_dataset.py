"""A Grain dataset that decodes and crops JPEG images.

feedrate measure examples/grain_dataset.py:make_dataset --set num_threads=0,2,16
"""

import io

import grain
import numpy as np
from pictures import make_jpegs
from PIL import Image


def decode(jpeg, random):
    left, top = random.integers(32, size=2)
    image = Image.open(io.BytesIO(jpeg)).crop((left, top, left + 96, top + 96))
    return {"image": np.asarray(image)}


def make_dataset(length=1000):
    jpegs = make_jpegs()
    source = grain.MapDataset.source([jpegs[index % len(jpegs)] for index in range(length)])
    return source.seed(0).shuffle().random_map(decode).to_iter_dataset().batch(32)
