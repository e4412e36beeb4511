"""A pass that only waits, to find the data's range, and then training that hardly does."""

import time

from job import epochs
from torch.utils.data import DataLoader
from torch_job import Records, TorchJob


def main():
    job = TorchJob()
    records = Records(read_ms=4.0, length=600)
    largest = max(batch.max() for batch in DataLoader(records, batch_size=4))
    loader = DataLoader(records, 6, shuffle=True, num_workers=2, persistent_workers=True)
    clock = job.stopwatch(cycle=len(loader))
    for batch in epochs(job.loader(loader)):
        if clock.tick():
            break
        batch.div(largest)
        time.sleep(0.042)


if __name__ == "__main__":
    main()
