"""Epochs of a few steps, before each of which the workers start and connect again."""

import time

from job import epochs
from torch.utils.data import DataLoader
from torch_job import Records, TorchJob


def connect(worker):
    time.sleep(0.25)


def main():
    job = TorchJob()
    records = Records(read_ms=6.0, length=56)
    loader = DataLoader(records, 4, shuffle=True, num_workers=2, worker_init_fn=connect)
    clock = job.stopwatch(cycle=len(loader))
    for _ in epochs(job.loader(loader)):
        if clock.tick():
            break
        time.sleep(0.026)


if __name__ == "__main__":
    main()
