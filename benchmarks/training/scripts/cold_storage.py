"""A record's first read is slow, and any later one is free, in every process of the job."""

import fcntl
import os
import struct
import tempfile
import time

from job import epochs
from torch.utils.data import DataLoader, Dataset
from torch_job import LONG_EPOCH, TorchJob

LATENCY_SECONDS = 0.009
# No number of workers keeps the step fed, so a trial on cached records promises too much.
READS_PER_SECOND = 220
NEXT_TURN = struct.Struct("d")


class Storage(Dataset):
    """Its file holds when the next read may begin, then a byte for each record: 1 if cached."""

    def __init__(self, path):
        self.path = path
        os.truncate(path, NEXT_TURN.size + len(self))

    def __len__(self):
        return LONG_EPOCH

    def __getitem__(self, index):
        time.sleep(max(0.0, self.request(index) - time.monotonic()))
        return f"line {index}"

    def request(self, index):
        """When the record will be there."""
        with open(self.path, "r+b", buffering=0) as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            state = file.fileno()
            if os.pread(state, 1, NEXT_TURN.size + index) == b"\1":
                return 0.0
            os.pwrite(state, b"\1", NEXT_TURN.size + index)
            turn = max(time.monotonic(), *NEXT_TURN.unpack(os.pread(state, NEXT_TURN.size, 0)))
            os.pwrite(state, NEXT_TURN.pack(turn + 1 / READS_PER_SECOND), 0)
            return turn + LATENCY_SECONDS


def main():
    job = TorchJob()
    with tempfile.NamedTemporaryFile() as state:
        loader = DataLoader(Storage(state.name), batch_size=4)
        clock = job.stopwatch()
        for _ in epochs(job.loader(loader)):
            if clock.tick():
                break
            time.sleep(0.011)


if __name__ == "__main__":
    main()
