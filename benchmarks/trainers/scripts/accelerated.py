"""A loop under accelerate that accumulates gradients, with a flag for its workers."""

import argparse

import torch
from accelerate import Accelerator
from records import Model, Records
from torch.utils.data import DataLoader

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("-j", "--workers", type=int, default=0)
    args = parser.parse_args()
    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=2), Model()
    loader = DataLoader(Records(), batch_size=12, shuffle=True, num_workers=args.workers)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
