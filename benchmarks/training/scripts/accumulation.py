"""Gradient accumulation under accelerate. All of an update's micro-batches are fetched first."""

import itertools
import time

import torch
from accelerate import Accelerator
from job import epochs
from torch.utils.data import DataLoader
from torch_job import Records, TorchJob

MICRO_BATCHES = 6


def main():
    job = TorchJob()
    torch.set_num_threads(1)
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=MICRO_BATCHES)
    model = torch.nn.Linear(16, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = DataLoader(Records(read_ms=17.0, width=16), batch_size=2, shuffle=True, num_workers=1)
    model, optimizer, loader = accelerator.prepare(model, optimizer, job.loader(loader))
    batches, clock = epochs(loader), job.stopwatch()
    while True:
        group = list(itertools.islice(batches, MICRO_BATCHES))
        if clock.tick():
            break
        for batch in group:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch).square().mean())
                time.sleep(0.042)
                optimizer.step()
                optimizer.zero_grad()


if __name__ == "__main__":
    main()
