"""One DataLoader, and a step that sleeps as if an accelerator did the work."""

import time

from job import epochs
from torch.utils.data import DataLoader
from torch_job import LONG_EPOCH, Records, TorchJob


def main():
    job = TorchJob(read_ms=7.0, step_ms=22.0, batch=4, records=LONG_EPOCH, width=0, workers=0)
    options = job.options
    records = Records(options.read_ms, options.records, options.width)
    loader = DataLoader(records, options.batch, shuffle=True, num_workers=options.workers)
    clock = job.stopwatch(cycle=1 if options.records == LONG_EPOCH else len(loader))
    for _ in epochs(job.loader(loader)):
        if clock.tick():
            break
        time.sleep(options.step_ms / 1000)


if __name__ == "__main__":
    main()
