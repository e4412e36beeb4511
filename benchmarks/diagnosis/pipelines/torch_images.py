"""PyTorch loaders of pictures and video."""

import ctypes
import time

import blobstore
import imaging
import numpy as np
import samples
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset


class ImageFolder(Dataset):
    def __init__(self, root, transform):
        self.samples = samples.labelled(root)
        self.transform = transform

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        path, label = self.samples[index]
        with Image.open(path) as image:
            return self.transform(image.convert("RGB")), label


def augmented():
    dataset = ImageFolder(samples.photos(), imaging.training_transform())
    return DataLoader(dataset, batch_size=16, shuffle=True)


def augmented_fixed():
    dataset = ImageFolder(samples.photos(), imaging.training_transform())
    return DataLoader(dataset, batch_size=16, shuffle=True, num_workers=2, persistent_workers=True)


def finetune():
    dataset = ImageFolder(samples.photos(), imaging.training_transform(64))
    return DataLoader(dataset, batch_size=8, drop_last=True)


def finetune_fixed():
    dataset = ImageFolder(samples.photos(), imaging.training_transform(64))
    return DataLoader(dataset, batch_size=8, drop_last=True, num_workers=1, persistent_workers=True)


class Tiles(Dataset):
    def __init__(self, count):
        self.keys = [f"tiles/{index}" for index in range(count)]
        self.store = blobstore.Client()

    def __len__(self):
        return len(self.keys)

    def __getitem__(self, index):
        pixels = np.frombuffer(self.store.get(self.keys[index]), np.uint8).reshape(32, 32, 3)
        return torch.from_numpy(pixels.transpose(2, 0, 1) / np.float32(255)), index


def tiles():
    return DataLoader(Tiles(384), batch_size=8, num_workers=2, persistent_workers=True)


def tiles_fixed():
    return DataLoader(Tiles(384), batch_size=8, num_workers=12, persistent_workers=True)


class Detections(Dataset):
    def __init__(self):
        rng = np.random.default_rng(0)
        self.images = rng.random((256, 3, 32, 32), np.float32)
        self.boxes = rng.random((256, 5, 4), np.float32)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        boxes = torch.tensor(self.boxes[index])
        target = {
            "boxes": boxes,
            "labels": torch.ones(len(boxes), dtype=torch.int64),
            "area": boxes[:, 2] * boxes[:, 3],
            "iscrowd": torch.zeros(len(boxes), dtype=torch.uint8),
            "image_id": torch.tensor([index]),
        }
        return torch.tensor(self.images[index]), target


def as_lists(batch):
    return tuple(zip(*batch, strict=True))


def detections():
    return DataLoader(Detections(), 8, num_workers=2, persistent_workers=True, collate_fn=as_lists)


def detections_fixed():
    return DataLoader(Detections(), 8, collate_fn=as_lists)


class Clips(Dataset):
    """Overlapping windows of a video that is held in memory, a batch of frames at a time."""

    def __init__(self):
        self.frames = np.random.default_rng(0).random((80, 3, 224, 224), np.float32)

    def __len__(self):
        return 48

    def __getitem__(self, index):
        return self.frames[index : index + 16].copy()


def clips():
    return DataLoader(Clips(), batch_size=None, num_workers=2, persistent_workers=True)


def clips_fixed():
    return DataLoader(Clips(), batch_size=None)


def long_queue():
    return DataLoader(Clips(), None, num_workers=2, prefetch_factor=8, persistent_workers=True)


def long_queue_fixed():
    return DataLoader(Clips(), None, num_workers=2, prefetch_factor=1, persistent_workers=True)


class TieredFrames(Dataset):
    """Most frames are on a local disk, and a few must be recalled from cold storage."""

    def __len__(self):
        return 640

    def read(self, index):
        time.sleep(0.3 if index % 200 == 120 else 0.0002)
        return np.full((3, 16, 16), index, np.float32)

    def __getitem__(self, index):
        return self.read(index), index


def tiered():
    return DataLoader(TieredFrames(), batch_size=8, num_workers=4, persistent_workers=True)


def tiered_fixed():
    return DataLoader(TieredFrames(), 8, num_workers=4, persistent_workers=True, prefetch_factor=10)


class Volumes:
    def __init__(self):
        voxels = np.random.default_rng(0).integers(0, 255, (4, 160, 128, 128), np.uint8)
        self.voxels = torch.from_numpy(voxels)

    def __iter__(self):
        for step in range(8):
            batch = self.voxels.float()
            batch = batch * (1 + step / 100)
            yield batch - 127


def volumes():
    return Volumes()


def volumes_fixed():
    trim_threshold, mmap_max = -1, -4  # from glibc's malloc.h
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 1 << 30)
    libc.mallopt(mmap_max, 0)
    return Volumes()


def thumbnails():
    dataset = Subset(ImageFolder(samples.photos(), imaging.to_array), range(256))
    return DataLoader(dataset, batch_size=4, shuffle=True, num_workers=2, persistent_workers=True)
