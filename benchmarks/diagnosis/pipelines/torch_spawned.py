"""PyTorch loaders whose workers are spawned, as on macOS or beside CUDA."""

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset


class Recordings(Dataset):
    def __init__(self, count, to_tensor):
        self.count, self.to_tensor = count, to_tensor

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        wave = np.sin(np.arange(32_000, dtype=np.float32) * (index + 1) / 500)
        return self.to_tensor(wave).reshape(-1, 160).abs().mean(dim=1), index % 10


def from_samples(wave):
    return torch.tensor(list(wave))


def spawning(dataset, **options):
    return DataLoader(dataset, 16, num_workers=2, multiprocessing_context="spawn", **options)


def keywords():
    return spawning(Recordings(256, from_samples), persistent_workers=True)


def keywords_fixed():
    return spawning(Recordings(256, torch.from_numpy), persistent_workers=True)


def validation():
    return spawning(Recordings(256, torch.from_numpy))


def validation_fixed():
    return spawning(Recordings(256, torch.from_numpy), persistent_workers=True)
