"""Pipelines of generators and the standard library."""

import copy
import itertools
import multiprocessing
import random
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import blobstore
import numpy as np
import samples
import textprep
from PIL import Image


def batched(records, size):
    records = iter(records)
    while batch := list(itertools.islice(records, size)):
        yield np.stack(batch)


def in_background(batches):
    batches = iter(batches)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


def embeddings():
    store = blobstore.Client()
    blobs = (store.get(f"embeddings/{index}") for index in range(128))
    return batched((np.frombuffer(blob, np.uint8) for blob in blobs), 8)


def embeddings_fixed():
    with ThreadPoolExecutor(16) as pool:
        blobs = pool.map(blobstore.Client().get, (f"embeddings/{index}" for index in range(128)))
        yield from batched((np.frombuffer(blob, np.uint8) for blob in blobs), 8)


def encode_all(texts):
    return np.stack([textprep.encode(text * 3, 768) for text in texts])


class Encoded:
    def __init__(self, pool):
        texts = [row["text"] for row in samples.review_rows()]
        self.chunks = [texts[start : start + 32] for start in range(0, len(texts), 32)]
        self.pool = pool

    def __iter__(self):
        return self.pool.map(encode_all, self.chunks)


def encoded():
    return Encoded(ThreadPoolExecutor(max_workers=4))


def encoded_fixed():
    return Encoded(ProcessPoolExecutor(2, multiprocessing.get_context("fork")))


SCENE = {"scale": 0.5, "objects": [{"id": index, "pose": [index, 0, 1]} for index in range(120)]}


def observe(scene):
    return np.full(32, scene["seed"] * scene["scale"] + len(scene["objects"]), np.float32)


def scene_for(seed):
    scene = copy.deepcopy(SCENE)
    scene["seed"] = seed
    return scene


def episodes():
    return batched(map(observe, map(scene_for, range(1536))), 32)


def episodes_fixed():
    return batched((observe({**SCENE, "seed": seed}) for seed in range(1536)), 32)


class Cursor:
    def __init__(self, pages):
        self.pages = pages

    def fetch_page(self, number):
        time.sleep(0.012)
        return np.full((64, 16), number, np.float32)

    def __iter__(self):
        for number in range(self.pages):
            yield self.fetch_page(number)


def warehouse():
    return Cursor(pages=50)


def warehouse_fixed():
    return in_background(Cursor(pages=50))


def shuffled(records, size):
    buffer = []
    for record in records:
        buffer.append(record)
        if len(buffer) >= size:
            yield buffer.pop(random.randrange(size))
    random.shuffle(buffer)
    yield from buffer


def random_crops(paths):
    for path in paths:
        left, top = random.randrange(192), random.randrange(192)
        with Image.open(path) as image:
            yield np.asarray(image.crop((left, top, left + 448, top + 448)))


def crops():
    paths = [path for path, _ in samples.labelled(samples.scans())][:256]
    return in_background(batched(shuffled(random_crops(paths), 1000), 4))


def crops_fixed():
    paths = [path for path, _ in samples.labelled(samples.scans())][:256]
    return in_background(batched(random_crops(shuffled(paths, 1000)), 4))


def download(key):
    time.sleep(0.002)
    return np.random.default_rng(key).integers(0, 256, 48_000, np.uint8)


def histogram(values):
    return np.array([values.tolist().count(level) for level in range(0, 256, 32)])


def levels():
    for start in range(0, 128, 8):
        yield np.stack([histogram(download(key)) for key in range(start, start + 8)])


def levels_fixed():
    with ThreadPoolExecutor(8) as pool:
        signals = pool.map(download, range(128))
        yield from batched((np.bincount(signal, minlength=256)[::32] for signal in signals), 8)


def checksum(blob):
    return np.array([sum(byte * weight for byte in blob) for weight in range(1, 17)])


def audited():
    store = blobstore.Client()
    return batched((checksum(store.get(f"audit/{index}")) for index in range(96)), 8)


def audited_fixed():
    with ThreadPoolExecutor(16) as pool:
        blobs = pool.map(blobstore.Client().get, (f"audit/{index}" for index in range(96)))
        sums = (int(np.frombuffer(blob, np.uint8).sum()) for blob in blobs)
        yield from batched((total * np.arange(1, 17) for total in sums), 8)


def minibatches():
    table = np.random.default_rng(0).random((8192, 32), np.float32)
    order = np.random.permutation(len(table))
    for start in range(0, len(table), 128):
        yield table[order[start : start + 128]]
