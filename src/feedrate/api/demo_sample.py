"""Train a linear classifier on small pictures from a slow store."""

import time
import zlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

RECORDS, BATCH_SIZE, EPOCHS = 960, 8, 30
PIXELS, CLASSES = 64 * 64, 10
LEARNING_RATE = 0.001

PATTERNS = np.random.default_rng(0).integers(0, 8, (CLASSES, PIXELS))
NOISE = np.random.default_rng(1).integers(0, 128, (RECORDS, PIXELS))
STORE = [zlib.compress(np.uint8(PATTERNS[n % CLASSES] + NOISE[n]).data) for n in range(RECORDS)]


def fetch(index: int) -> bytes:
    time.sleep(0.002)  # stands for a request to a store in the same building
    return STORE[index]


def decode(blob: bytes) -> Floats:
    pixels = np.frombuffer(zlib.decompress(blob), np.uint8)
    return np.asarray((pixels - pixels.mean()) / pixels.std())


def batches() -> Iterator[tuple[Floats, Floats]]:
    for indices in np.arange(RECORDS).reshape(-1, BATCH_SIZE):
        pictures = np.stack([decode(fetch(index)) for index in indices])
        yield pictures, np.eye(CLASSES)[indices % CLASSES]


def step(weights: Floats, pictures: Floats, labels: Floats) -> float:
    scores = np.exp(np.einsum("bp,pc->bc", pictures, weights))
    chances = scores / scores.sum(axis=1, keepdims=True)
    weights -= LEARNING_RATE * np.einsum("bp,bc->pc", pictures, chances - labels)
    time.sleep(0.025)  # stands for a larger model on an accelerator
    return float(-np.log(chances[labels == 1]).mean())


def train() -> None:
    weights = np.zeros((PIXELS, CLASSES))
    for epoch in range(1, EPOCHS + 1):
        losses = [step(weights, pictures, labels) for pictures, labels in batches()]
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}", flush=True)


if __name__ == "__main__":
    train()
