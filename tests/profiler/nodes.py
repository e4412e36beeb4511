"""Grain pipelines. A comment names each line that a test looks for."""

import time

import grain
import numpy as np


def load(index):
    time.sleep(0.002)  # load
    return np.full(64, index)


class Burn(grain.transforms.Map):
    def map(self, record):
        end = time.thread_time() + 0.001
        while time.thread_time() < end:
            sum(range(500))  # burn
        return record


def threaded():
    records = grain.MapDataset.range(100_000).shuffle(seed=0)
    records = records.map(load)  # adds load
    options = grain.ReadOptions(num_threads=4, prefetch_buffer_size=16)
    return records.map(Burn()).to_iter_dataset(options).batch(8)


def processes():
    return threaded().mp_prefetch(grain.MultiprocessingOptions(num_workers=1))


def loader():
    return grain.DataLoader(
        data_source=list(range(100_000)),
        sampler=grain.samplers.IndexSampler(100_000, grain.sharding.NoSharding(), num_epochs=1),
        operations=[Burn(), grain.transforms.Batch(8)],
        read_options=grain.ReadOptions(num_threads=0, prefetch_buffer_size=0),
    )
