"""A PyTorch script that times itself, with a validation inside its training loop."""

import argparse
import os
import time

import torch
from timing import OwnClock, load


class Records(torch.utils.data.Dataset):
    def __init__(self, length, milliseconds):
        self.length, self.milliseconds = length, milliseconds

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return torch.full((16,), float(load(index, self.milliseconds))), index % 2


def make_loader(length, milliseconds, **options):
    return torch.utils.data.DataLoader(Records(length, milliseconds), batch_size=8, **options)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--start", choices=["fork", "spawn", "forkserver"])
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--steps", type=int, default=50, help="in an epoch")
    parser.add_argument("--record-ms", type=float, default=3.0)
    parser.add_argument("--step-ms", type=float, default=10.0)
    parser.add_argument("--validate-every", type=int, default=20)
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = torch.nn.Linear(16, 1)
    rank = os.environ.get("RANK")
    if rank is not None:
        torch.distributed.init_process_group("gloo")
    # The first rank is the quicker.
    milliseconds = options.record_ms / (3 if rank == "0" else 1)
    workers = {"num_workers": options.workers, "multiprocessing_context": options.start}
    train = make_loader(8 * options.steps, milliseconds, shuffle=True, **workers)
    validation = make_loader(8 * 6, 0.1)

    clock = OwnClock()
    for _ in range(options.epochs):
        for step, (inputs, _) in enumerate(clock.over(train), 1):
            model(inputs).sum().backward()
            if rank is not None:
                torch.distributed.all_reduce(model.weight.grad)
            time.sleep(options.step_ms / 1000)
            if step % options.validate_every == 0:
                with torch.no_grad():
                    for inputs, _ in clock.over(validation):
                        model(inputs)
                        time.sleep(0.03)
    clock.report()
    if rank is not None:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
