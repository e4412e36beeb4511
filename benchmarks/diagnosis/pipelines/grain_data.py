"""Grain pipelines."""

import time

import grain
import numpy as np
import samples
import textprep


class MountedShards:
    """Records on a network file system."""

    def __len__(self):
        return 320

    def __getitem__(self, index):
        time.sleep(0.004)
        return {"tokens": np.arange(index, index + 128, dtype=np.int32), "id": index}


def shift(example):
    return {"inputs": example["tokens"][:-1], "targets": example["tokens"][1:]}


def _mounted(threads):
    dataset = grain.MapDataset.source(MountedShards()).shuffle(seed=0).map(shift)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=64)
    return dataset.to_iter_dataset(options).batch(16)


def mounted():
    return _mounted(threads=1)


def mounted_fixed():
    return _mounted(threads=32)


class Tokenize(grain.transforms.Map):
    def map(self, row):
        return {"ids": textprep.encode(row["text"] * 4, 1024), "stars": row["stars"]}


def _pretraining():
    rows = grain.MapDataset.source(samples.review_rows())
    return rows.shuffle(seed=1).repeat().map(Tokenize()).batch(32)


def pretraining():
    options = grain.ReadOptions(num_threads=8, prefetch_buffer_size=8)
    return _pretraining().to_iter_dataset(options)


def pretraining_fixed():
    dataset = _pretraining().to_iter_dataset(grain.ReadOptions(0, 0))
    return dataset.mp_prefetch(grain.MultiprocessingOptions(num_workers=2))


def _tagged(one_hot):
    return (
        grain.MapDataset.source(samples.review_rows())
        .map(lambda row: {"id": row["id"], "tag": row["id"] % 1000})
        .map(lambda row: {**row, "target": one_hot(row["tag"])})
        .batch(32)
        .to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    )


def tagged():
    def one_hot(tag):
        return np.eye(1000)[tag].astype(np.float32)

    return _tagged(one_hot)


def tagged_fixed():
    return _tagged(lambda tag: (np.arange(1000) == tag).astype(np.float32))


def masked():
    def mask(tokens, rng):
        return np.where(rng.random(tokens.shape) < 0.15, 0, tokens)

    tokens = list(np.random.default_rng(0).integers(1, 30_000, (2048, 128)))
    dataset = grain.MapDataset.source(tokens).seed(0).shuffle().random_map(mask).batch(16)
    return dataset.to_iter_dataset(grain.ReadOptions(num_threads=2, prefetch_buffer_size=4))
