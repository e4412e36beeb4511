"""Train a small network on the table of `feedrate generate petastorm --rows scalars`."""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np

import feedrate

INPUTS = [f"x{number}" for number in range(6)]
BATCH_SIZE, HIDDEN, CLASSES = 256, 512, 10


def with_petastorm(folder):
    from petastorm import make_reader

    with make_reader(
        Path(folder).resolve().as_uri(), [*INPUTS, "label"], workers_count=2
    ) as reader:
        # Petastorm's pool sometimes reports its end before it has begun, so it is asked twice.
        table = itertools.chain(reader, reader)
        while rows := list(itertools.islice(table, BATCH_SIZE)):
            inputs = [[getattr(row, name) for name in INPUTS] for row in rows]
            yield np.float32(inputs), np.int64([row.label for row in rows])


def with_feedrate(folder):
    for batch in feedrate.read(
        folder, fields=[*INPUTS, "label"], batch_size=BATCH_SIZE, shuffle_files=True
    ):
        yield np.float32([batch[name] for name in INPUTS]).T, np.int64(batch["label"])


random = np.random.default_rng(0)
lower = random.normal(0, 0.3, (len(INPUTS), HIDDEN)).astype(np.float32)
upper = random.normal(0, 0.05, (HIDDEN, CLASSES)).astype(np.float32)


def step(inputs, labels):
    """One step of gradient descent. Returns the loss."""
    hidden = np.tanh(inputs @ lower)
    odds = np.exp(hidden @ upper)
    chances = odds / odds.sum(1, keepdims=True)
    errors = (chances - np.eye(CLASSES, dtype=np.float32)[labels]) * (0.02 / len(labels))
    lower[:] -= inputs.T @ (errors @ upper.T * (1 - hidden**2))
    upper[:] -= hidden.T @ errors
    return -np.log(chances[np.arange(len(labels)), labels]).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--reader", choices=["petastorm", "feedrate"], default="petastorm")
    options = parser.parse_args()

    batches = with_petastorm if options.reader == "petastorm" else with_feedrate
    for epoch in range(1, options.epochs + 1):
        began = time.perf_counter()
        loss = np.mean([step(*batch) for batch in batches(options.folder)])
        print(f"epoch {epoch}: loss {loss:.3f}, {time.perf_counter() - began:.3f} s")


if __name__ == "__main__":
    main()
