"""A function that fetches each batch, as in nanoGPT."""

import numpy as np
import stopwatch
import torch
from records import Model

TOKENS = {"train": np.arange(100_000), "val": np.arange(1000)}


def get_batch(split):
    starts = torch.randint(len(TOKENS[split]) - 8, (4,))
    rows = [stopwatch.read(TOKENS[split][start : start + 8]) for start in starts]
    return torch.tensor(np.stack(rows) / 1e5, dtype=torch.float32), starts % 2


if __name__ == "__main__":
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    while True:
        features, labels = get_batch("train")
        model(features, labels)["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()
