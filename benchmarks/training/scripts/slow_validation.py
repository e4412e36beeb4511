"""The training data is in memory. The validation's is slow, and its loader takes the fix."""

import time

import torch
from torch.utils.data import DataLoader
from torch_job import Records, TorchJob


def main():
    job = TorchJob()
    train = DataLoader(Records(read_ms=0, length=112), batch_size=4, shuffle=True)
    validation = DataLoader(Records(read_ms=9.0, length=64), batch_size=4)
    clock = job.stopwatch(cycle=len(train))
    train, validation = job.finish(train, applied=job.options.settings), job.loader(validation)
    while True:
        for _ in train:
            if clock.tick():
                return
            time.sleep(0.018)
        with torch.no_grad():
            for _ in validation:
                time.sleep(0.007)


if __name__ == "__main__":
    main()
