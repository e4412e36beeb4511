"""The `tfrecord` package, making the batches that the native reader makes."""

from itertools import islice
from pathlib import Path

import numpy as np
from tfrecord.reader import tfrecord_loader


def batches(folder, batch_size):
    paths = sorted(Path(folder).iterdir())
    records = (record for path in paths for record in tfrecord_loader(str(path), None))
    while group := list(islice(records, batch_size)):
        batch = {"label": np.concatenate([record["label"] for record in group])}
        for name in ("ids", "values"):
            lists = [record[name] for record in group]
            batch[name] = (np.concatenate(lists), np.cumsum([0, *map(len, lists)]))
        yield batch
