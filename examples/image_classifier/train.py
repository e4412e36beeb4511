"""Train a small convolutional network on a folder of pictures."""

import argparse
import json
import random
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

import feedrate


class Pictures(Dataset):
    def __init__(self, folder):
        self.classes = sorted(Path(folder).iterdir())
        self.files = sorted(Path(folder).glob("*/*.jpg"))

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        path = self.files[index]
        picture = Image.open(path).convert("RGB")
        side = min(picture.size)
        left = random.randint(0, picture.width - side)
        picture = picture.resize((64, 64), box=(left, 0, left + side, side))
        pixels = torch.from_numpy(np.asarray(picture, np.float32) / 255 - 0.5)
        return pixels.permute(2, 0, 1), self.classes.index(path.parent)


def block(inputs, outputs):
    return [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="for the model, which is small")
    parser.add_argument("--settings", type=json.loads, help="a finding's, to try without an edit")
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    pictures = Pictures(options.folder)
    loader = DataLoader(pictures, batch_size=32, shuffle=True)
    if options.settings:
        loader = feedrate.configure(loader, options.settings)
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, len(pictures.classes))]
    model = nn.Sequential(*block(3, 16), *block(16, 32), *block(32, 64), *head).to(options.device)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)

    for epoch in range(1, options.epochs + 1):
        began, losses = time.perf_counter(), []
        for images, labels in loader:
            scores = model(images.to(options.device))
            loss = nn.functional.cross_entropy(scores, labels.to(options.device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}, {time.perf_counter() - began:.3f} s")


if __name__ == "__main__":
    main()
