"""A loop over Ray Data's batches, whose `collate_fn` reads each record from storage."""

import argparse

import local_ray
import ray
import stopwatch
import torch
from records import LONG_EPOCH, train


def collate(batch):
    indices = torch.tensor([stopwatch.read(index) for index in batch["id"]])
    return {"features": indices[:, None].expand(-1, 8) / LONG_EPOCH, "labels": indices % 2}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--prefetch", type=int, default=1)
    args = parser.parse_args()
    local_ray.start()
    batches = ray.data.range(LONG_EPOCH).iter_torch_batches(
        batch_size=12, collate_fn=collate, prefetch_batches=args.prefetch
    )
    train(batches)
