"""A loader that is all CPU, under a step that takes no time. Prints what an item cost."""

import contextlib
import json
import os
import sys
import time

import numpy as np
import psutil
import torch

WARM_UP_SECONDS = 2.0


class Records(torch.utils.data.Dataset):
    def __len__(self):
        return 1 << 30

    def __getitem__(self, index):
        began = time.thread_time()
        picture = np.random.default_rng(index).random((64, 64, 3), dtype=np.float32)
        label = sum(number * number for number in range(3000)) % 10
        record = torch.from_numpy(np.sqrt(picture[::-1]) - picture.mean())
        return record, label, time.thread_time() - began


def cpu_seconds():
    """Of this session: the script, its workers, and `feedrate watch` if it is there."""
    total = 0.0
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == os.getsid(0):
                total += sum(process.cpu_times()[:2])
    return total


def main(workers, seconds):
    torch.set_num_threads(1)
    items = iter(torch.utils.data.DataLoader(Records(), batch_size=32, num_workers=workers))

    def run(length):
        began, count, work = time.perf_counter(), 0, 0.0
        while time.perf_counter() < began + length:
            work += float(next(items)[2].sum())
            count += 1
        return count, work, time.perf_counter() - began

    next(items)
    run(WARM_UP_SECONDS)
    used = cpu_seconds()
    count, work, elapsed = run(seconds)
    # Counted in the records' own work, CPU time is free of the machine's swings in speed.
    print(json.dumps({"time": elapsed / count, "CPU time": (cpu_seconds() - used) / work}))


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
