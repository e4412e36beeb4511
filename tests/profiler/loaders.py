"""DataLoaders. A comment names each line that a test looks for."""

import io
import os
import random
import time

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset


class Chain:
    def __init__(self, *links):
        self.links = list(links)

    def __call__(self, value):
        for link in self.links:
            value = link(value)
        return value


class Burn:
    def __init__(self, seconds):
        self.seconds = seconds

    def __call__(self, value):
        end = time.thread_time() + self.seconds
        while time.thread_time() < end:
            sum(range(500))  # burn
        return value


class Slow(Dataset):
    def __init__(self):
        self.steps = Chain(Burn(0.0005), Burn(0.002), torch.from_numpy)

    def __len__(self):
        return 4000

    def __getitem__(self, index):
        time.sleep(0.001)  # wait
        return self.steps(np.zeros(256, np.float32))


def slow(workers=2, method=None):
    wrapped = Subset(ConcatDataset([Slow(), Slow()]), range(8000))
    return DataLoader(wrapped, 8, num_workers=workers, multiprocessing_context=method)  # made


def in_process():
    return slow(0)


def spawned():
    return slow(1, "spawn")


def _pin(_):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def wrapped():
    for batch in DataLoader(Subset(Slow(), range(64)), 8, num_workers=2, worker_init_fn=_pin):
        time.sleep(0.002)  # after
        yield batch


class Pictures(Dataset):
    def __init__(self):
        file = io.BytesIO()
        noise = np.random.default_rng(0).integers(0, 255, (400, 400, 3), np.uint8)
        Image.fromarray(noise).save(file, "JPEG")
        self.jpeg = file.getvalue()
        self.transform = Chain(lambda image: image.crop((0, 0, 8, 8)), np.array)

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        return self.transform(Image.open(io.BytesIO(self.jpeg)))


def pictures():
    return DataLoader(Pictures(), 4)


class Stream(IterableDataset):
    def read(self):
        while True:
            yield np.zeros(100, np.float32)

    def __iter__(self):
        buffer = []
        for record in self.read():
            buffer.append(record)
            if len(buffer) >= 300:
                yield buffer.pop(random.randrange(len(buffer)))


def stream():
    return DataLoader(Stream(), 16, num_workers=1)


def buffered_behind_workers():
    buffer = []
    for batch in DataLoader(range(4000), 10, num_workers=1):
        buffer.append(batch)
        if len(buffer) >= 30:
            yield buffer.pop(random.randrange(len(buffer)))


def summed_beforehand():
    loader = DataLoader(range(4000), 10, num_workers=1)
    assert sum(batch.sum() for batch in loader)
    return loader


class Listed(Dataset):
    def __init__(self):
        self.texts = [f"{number:4000}" for number in range(30_000)]

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, index):
        return len(self.texts[index])


def copied():
    return DataLoader(Listed(), 500, shuffle=True, num_workers=2)
