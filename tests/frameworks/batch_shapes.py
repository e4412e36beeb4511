"""DataLoaders of 96 records an epoch, whose batches have the shapes that collate functions give.

As a script, it reads each for two epochs, with the number of workers in its argument.
"""

import collections
import dataclasses
import sys

from torch import zeros
from torch.utils.data import BatchSampler, DataLoader, IterableDataset

RECORDS = range(96)
# Of 3 to 13 records, as a sampler that fills a budget of tokens gives them.
BUCKETS = [
    list(range(start, end))
    for base in range(0, 96, 16)
    for start, end in ((base, base + 3), (base + 3, base + 16))
]


@dataclasses.dataclass
class Pair:
    x: object
    y: object


class Batches(IterableDataset):
    def __iter__(self):
        return ((zeros(8, 3), zeros(8)) for _ in range(12))


class ByIndices:
    """Is given a whole batch's indices, and gives something whose shape does not tell how many."""

    def __len__(self):
        return len(RECORDS)

    def __getitem__(self, indices):
        return zeros(5)


def pair(rows):
    return Pair(zeros(len(rows), 3), zeros(len(rows)))


def strings(rows):
    return [str(row) for row in rows]


def detection(rows):
    boxes = ({"boxes": zeros(8 if row == 0 else 1, 4)} for row in rows)
    return tuple(zeros(3, 9, 9) for _ in rows), tuple(boxes)


def collated(collate, **batching):
    return {"dataset": RECORDS, "collate_fn": collate, **(batching or {"batch_size": 8})}


SHAPES = {
    "dataclass": collated(pair),
    "dataclass with a short batch": collated(pair, batch_size=40),
    "dict with a number": collated(lambda rows: {"x": zeros(len(rows), 3), "n": len(rows)}),
    "mapping": collated(lambda rows: collections.UserDict(ids=zeros(len(rows), 5)), batch_size=10),
    "unequal arrays": collated(lambda rows: (zeros(3 * len(rows), 4), zeros(len(rows)))),
    "time-major": collated(lambda rows: (zeros(20, len(rows)),) * 2, batch_size=10),
    "time-major, square at first": collated(lambda rows: zeros(8 + rows[0] // 2, len(rows))),
    "strings": collated(strings, batch_size=10),
    "detection": collated(detection),
    "detection, as many as channels": collated(detection, batch_size=3),
    "flattened": collated(lambda rows: {"ids": zeros(1, 3 * len(rows))}),
    "two views": collated(lambda rows: zeros(2, len(rows), 5)),
    "buckets": collated(lambda rows: zeros(len(rows), 5), batch_sampler=BUCKETS),
    "buckets of dataclasses": collated(pair, batch_sampler=BUCKETS),
    "buckets of strings": collated(strings, batch_sampler=BUCKETS),
    "buckets, time-major": collated(lambda rows: zeros(50, len(rows)), batch_sampler=BUCKETS),
    "buckets with joined targets": collated(
        lambda rows: (zeros(len(rows), 50), zeros(5 * len(rows))), batch_sampler=BUCKETS
    ),
    "the dataset is given batches of indices": {
        "dataset": ByIndices(),
        "sampler": BatchSampler(RECORDS, 10, drop_last=False),
        "batch_size": None,
    },
    "the stream batches": {"dataset": Batches(), "batch_size": None},
}


def make(shape, workers=0, **options):
    context = "fork" if workers else None
    return DataLoader(
        **SHAPES[shape], num_workers=workers, multiprocessing_context=context, **options
    )


if __name__ == "__main__":
    for loader in [make(shape, int(sys.argv[1])) for shape in SHAPES]:
        for _ in range(2):
            list(loader)
