"""A convolutional model that really trains, on JPEGs that are really decoded."""

import io

import numpy as np
import torch
from job import epochs
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torch_job import LONG_EPOCH, TorchJob

CLASSES = 10


def jpeg(seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (40, 40, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).resize((320, 320)).save(file, "JPEG", quality=90)
    return file.getvalue()


class Pictures(Dataset):
    def __init__(self):
        self.files = [jpeg(seed) for seed in range(101)]

    def __len__(self):
        return LONG_EPOCH

    def __getitem__(self, index):
        picture = Image.open(io.BytesIO(self.files[index % len(self.files)]))
        pixels = np.array(picture.resize((56, 56)).rotate(index % 360), np.float32) / 255
        return torch.from_numpy(pixels).permute(2, 0, 1), index % CLASSES


def main():
    job = TorchJob()
    # So that there is a core for a worker to gain.
    torch.set_num_threads(1)
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 64, 3), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, CLASSES)),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = DataLoader(Pictures(), batch_size=16, shuffle=True)
    clock = job.stopwatch()
    for pictures, labels in epochs(job.loader(loader)):
        if clock.tick():
            break
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(pictures), labels).backward()
        optimizer.step()


if __name__ == "__main__":
    main()
