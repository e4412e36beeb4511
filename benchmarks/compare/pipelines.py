"""DataLoaders, to be compared with themselves and with a tenth more work."""

import io
import os
import time

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

# What each record costs, as a multiple of the usual.
WORK = float(os.environ.get("WORK", "1"))


def jpeg(random, side):
    coarse = random.integers(256, size=(32, 32, 3), dtype=np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(coarse).resize((side, side)).save(buffer, "JPEG")
    return buffer.getvalue()


class Pictures(Dataset):
    def __init__(self, length, side, read_seconds=0.0):
        random = np.random.default_rng(0)
        self.jpegs = [jpeg(random, side) for _ in range(8)]
        self.length, self.side, self.read_seconds = length, side, read_seconds
        self.owed = 0.0

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.owed += WORK
        while self.owed >= 1:
            self.owed -= 1
            pixels = self.load(index)
        return pixels, index % 10

    def load(self, index):
        if self.read_seconds:
            time.sleep(self.read_seconds)
        image = Image.open(io.BytesIO(self.jpegs[index % len(self.jpegs)]))
        left, top = torch.randint(self.side - 96, (2,)).tolist()
        pixels = np.array(image.crop((left, top, left + 96, top + 96)))
        return torch.from_numpy(pixels).permute(2, 0, 1)


class Photos(Pictures):
    """Of many sizes, each with a random crop that is scaled to one size, as for ImageNet."""

    def __init__(self, length):
        super().__init__(length, 384)
        random = np.random.default_rng(0)
        self.jpegs = [jpeg(random, int(side)) for side in random.integers(160, 640, 24)]

    def load(self, index):
        image = Image.open(io.BytesIO(self.jpegs[index % len(self.jpegs)]))
        side = int(image.width * torch.empty(()).uniform_(0.3, 1))
        left, top = torch.randint(image.width - side + 1, (2,)).tolist()
        box = (left, top, left + side, top + side)
        return torch.from_numpy(np.array(image.resize((96, 96), box=box))).permute(2, 0, 1)


def photos():
    """Two workers, and records whose cost varies twentyfold."""
    return DataLoader(Photos(100_000), batch_size=32, shuffle=True, num_workers=2)


def no_workers():
    return DataLoader(Photos(400), batch_size=32, shuffle=True)


def long_epochs():
    """Two workers keep both cores busy, and no epoch ends."""
    return DataLoader(Pictures(1_000_000, 384), batch_size=32, shuffle=True, num_workers=2)


def short_epochs():
    """The workers are started again several times a second, as in examples/torch_loader.py."""
    return DataLoader(Pictures(1000, 128), batch_size=32, shuffle=True, num_workers=2)


def persistent():
    pictures = Pictures(4000, 384)
    return DataLoader(pictures, batch_size=32, shuffle=True, num_workers=2, persistent_workers=True)


def slow_storage():
    """Four workers, which wait for most of their time."""
    return DataLoader(Pictures(2000, 256, 0.002), batch_size=32, shuffle=True, num_workers=4)
