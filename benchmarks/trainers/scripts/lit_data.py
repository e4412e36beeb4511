"""LitData's StreamingDataLoader over shuffled chunks."""

import os

import litdata
import stopwatch
import torch
from litdata.streaming.cache import Cache
from records import train


class Stream(litdata.StreamingDataset):
    def __getitem__(self, index):
        number = stopwatch.read(super().__getitem__(index))["number"]
        return {"features": torch.full((8,), number / 1000), "labels": number % 2}


def write_chunks():
    os.makedirs("chunks")
    cache = Cache("chunks", chunk_size=2000)
    for number in range(40_000):
        cache[number] = {"number": number}
    cache.done()
    cache.merge()


if __name__ == "__main__":
    if not os.path.exists("chunks"):
        write_chunks()
    train(litdata.StreamingDataLoader(Stream("chunks", shuffle=True), batch_size=12))
