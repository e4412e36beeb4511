"""WebDataset's usual recipe: batches in the workers, which are then shuffled into others."""

import os

import numpy as np
import stopwatch
import webdataset

SHARDS, RECORDS = 6, 4000


def write_shards():
    os.makedirs("shards")
    with webdataset.ShardWriter("shards/%d.tar", maxcount=RECORDS, verbose=0) as writer:
        for number in range(SHARDS * RECORDS):
            features = np.full(8, number / RECORDS, np.float32)
            writer.write({"__key__": str(number), "npy": features, "cls": number % 2})


if __name__ == "__main__":
    if not os.path.exists("shards"):
        write_shards()
    dataset = webdataset.WebDataset(f"shards/{{0..{SHARDS - 1}}}.tar", shardshuffle=SHARDS)
    dataset = dataset.shuffle(1000).map(stopwatch.read).decode().to_tuple("npy", "cls").batched(24)
    loader = webdataset.WebLoader(dataset, batch_size=None, num_workers=0)
    loader = loader.unbatched().shuffle(100).batched(12)
    for features, _ in stopwatch.unless_free(loader):
        stopwatch.step(len(features))
