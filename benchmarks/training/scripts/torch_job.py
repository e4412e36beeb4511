"""What the PyTorch scripts share."""

import time

import torch
from job import Job
from torch.utils.data import DataLoader, Dataset

# An epoch of this many records outlasts any run here.
LONG_EPOCH = 400_000
WORKER_ARGUMENTS = ("prefetch_factor", "persistent_workers", "multiprocessing_context")
ARGUMENTS = ("batch_size", "num_workers", "pin_memory", "in_order", *WORKER_ARGUMENTS)


class Records(Dataset):
    """Each takes a while to come, as from a network drive: a line of text, or `width` floats.

    A worker takes milliseconds to hand over a tensor, and several times that on busy cores. So
    only text gives a short step the same speed whatever runs beside it.
    """

    def __init__(self, read_ms, length=LONG_EPOCH, width=None):
        self.read_ms, self.length, self.width = read_ms, length, width

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if self.read_ms:
            time.sleep(self.read_ms / 1000)
        return torch.full((self.width,), index / self.length) if self.width else f"line {index}"


class TorchJob(Job):
    def loader(self, written):
        """The loader as written, or as a user would write it after reading the fix."""
        if not self.options.settings:
            return self.finish(written)
        arguments = self.arguments(**{name: getattr(written, name) for name in ARGUMENTS})
        if not arguments["num_workers"]:
            arguments = {name: arguments[name] for name in arguments.keys() - WORKER_ARGUMENTS}
        kept = {"sampler": written.sampler, "worker_init_fn": written.worker_init_fn}
        return self.finish(DataLoader(written.dataset, **kept, **arguments), applied=ARGUMENTS)
