"""A loop that makes a new iterator for each step."""

import stopwatch
from records import Records
from torch.utils.data import DataLoader

if __name__ == "__main__":
    loader = DataLoader(Records(2000), batch_size=4, shuffle=True, num_workers=1)
    loader = stopwatch.unless_free(loader)
    while True:
        stopwatch.step(len(next(iter(loader))["labels"]))
