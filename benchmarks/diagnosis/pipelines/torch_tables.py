"""PyTorch loaders of tables and signals."""

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from torch.utils.data import BatchSampler, DataLoader, Dataset, SequentialSampler, TensorDataset

FEATURES = [f"f{index}" for index in range(12)]


def customers():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((2048, len(FEATURES)), np.float32), columns=FEATURES)
    return frame.assign(plan="basic", churned=rng.integers(0, 2, len(frame)))


class Churn(Dataset):
    def __init__(self, frame):
        self.frame = frame
        self.labels = frame["churned"].to_numpy()

    def __len__(self):
        return len(self.frame)

    def features(self, index):
        return self.frame.iloc[index][FEATURES].to_numpy(np.float32, copy=True)

    def __getitem__(self, index):
        return self.features(index), self.labels[index]


class ChurnArrays(Churn):
    def __init__(self, frame):
        super().__init__(frame)
        self.values = frame[FEATURES].to_numpy(np.float32, copy=True)

    def features(self, index):
        return self.values[index]


def churn():
    return DataLoader(Churn(customers()), batch_size=64, shuffle=True)


def churn_fixed():
    return DataLoader(ChurnArrays(customers()), batch_size=64, shuffle=True)


def interactions():
    generator = torch.Generator().manual_seed(0)
    users, items = torch.randint(10_000, (2, 65_536), generator=generator)
    return TensorDataset(users, items, torch.rand(65_536, generator=generator))


def ratings():
    return DataLoader(interactions(), batch_size=1024)


def ratings_fixed():
    dataset = interactions()
    batches = BatchSampler(SequentialSampler(dataset), 1024, drop_last=False)
    return DataLoader(dataset, batch_size=None, sampler=batches)


class Whitened(Dataset):
    def __init__(self):
        rng = np.random.default_rng(0)
        self.signals = rng.random((64, 96, 192), np.float32)
        self.filters = rng.random((6, 192, 192), np.float32) / 96

    def __len__(self):
        return 384

    def __getitem__(self, index):
        signal = self.signals[index % 64] + np.float32(np.random.normal(0, 0.01))
        for weights in self.filters:
            signal = signal @ weights
        return signal.mean(axis=0), index


def whitened():
    return DataLoader(Whitened(), batch_size=16, num_workers=4, persistent_workers=True)


def whitened_fixed():
    return DataLoader(
        Whitened(),
        batch_size=16,
        num_workers=2,
        persistent_workers=True,
        worker_init_fn=lambda _: threadpool_limits(1),
    )
