"""A pass that only waits, to find the longest line, and then training that hardly does."""

import time

from job import epochs
from torch.utils.data import DataLoader
from torch_job import Records, TorchJob


def main():
    job = TorchJob()
    records = Records(read_ms=4.0, length=600)
    longest = max(len(line) for batch in DataLoader(records, batch_size=4) for line in batch)
    print(f"The longest line has {longest} characters.")
    loader = DataLoader(records, 8, shuffle=True, num_workers=2, persistent_workers=True)
    clock = job.stopwatch(cycle=len(loader))
    for _ in epochs(job.loader(loader)):
        if clock.tick():
            break
        time.sleep(0.055)


if __name__ == "__main__":
    main()
