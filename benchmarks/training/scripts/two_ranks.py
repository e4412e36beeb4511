"""Data-parallel training under torchrun. The second rank's storage holds the first one up."""

import time

import torch
from job import epochs
from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler
from torch_job import Records, TorchJob


def main():
    job = TorchJob()
    distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
    records = Records(read_ms=(2.5, 18.0)[distributed.get_rank()], width=16)
    loader = DataLoader(records, batch_size=4, sampler=DistributedSampler(records))
    clock = job.stopwatch()
    for batch in epochs(job.loader(loader)):
        is_over = torch.tensor(int(clock.tick()))
        time.sleep(0.065)
        model(batch).mean().backward()
        distributed.all_reduce(is_over)
        if is_over:
            break
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
