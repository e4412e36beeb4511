"""Each step takes a batch from each of two loaders."""

import time

from torch.utils.data import DataLoader
from torch_job import Records, TorchJob


def main():
    job = TorchJob()
    photos = DataLoader(Records(read_ms=6.0), batch_size=3, shuffle=True)
    sketches = DataLoader(Records(read_ms=5.0), batch_size=3, shuffle=True)
    photos, sketches, clock = job.loader(photos), job.loader(sketches), job.stopwatch()
    while True:
        for _ in zip(photos, sketches, strict=True):
            if clock.tick():
                return
            time.sleep(0.024)


if __name__ == "__main__":
    main()
