"""The step only queues its work, as on a GPU. The loop waits for it when it logs the loss."""

import time

from job import epochs
from torch.utils.data import DataLoader
from torch_job import Records, TorchJob


class Device:
    def __init__(self):
        self.busy_until = 0.0

    def launch(self, seconds):
        self.busy_until = max(self.busy_until, time.monotonic()) + seconds

    def synchronize(self):
        time.sleep(max(0.0, self.busy_until - time.monotonic()))


def main():
    job = TorchJob(read_ms=13.0, step_ms=16.0, log_every=8)
    options = job.options
    loader = DataLoader(Records(options.read_ms), batch_size=2, shuffle=True)
    device, clock = Device(), job.stopwatch(cycle=options.log_every)
    for step, _ in enumerate(epochs(job.loader(loader)), 1):
        device.launch(options.step_ms / 1000)
        if step % options.log_every == 0:
            device.synchronize()
        if clock.tick():
            break


if __name__ == "__main__":
    main()
