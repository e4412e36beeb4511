"""Hugging Face datasets, made in memory. A comment names each line that a test looks for."""

import time

import datasets
from torch.utils.data import DataLoader


def _table():
    return datasets.Dataset.from_dict({"ids": [[number] * 16 for number in range(5000)]})


def lookup(rows):
    time.sleep(0.001)  # lookup
    return rows


def mapped():
    return DataLoader(_table().with_transform(lookup), 8)


def streamed():
    return _table().to_iterable_dataset().map(lookup).shuffle(seed=0, buffer_size=100)
