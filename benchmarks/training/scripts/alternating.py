"""The steps take their batches from three tasks' loaders in turn."""

import itertools
import time

from job import epochs
from torch.utils.data import DataLoader
from torch_job import Records, TorchJob


def main():
    job = TorchJob()
    loaders = [DataLoader(Records(ms), batch_size=2, shuffle=True) for ms in (6.0, 8.0, 11.0)]
    tasks = [epochs(job.loader(loader)) for loader in loaders]
    clock = job.stopwatch(cycle=len(tasks))
    for task in itertools.cycle(tasks):
        next(task)
        if clock.tick():
            break
        time.sleep(0.019)


if __name__ == "__main__":
    main()
