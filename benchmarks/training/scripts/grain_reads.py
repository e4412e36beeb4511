"""A Grain dataset that reads with one thread."""

import time

import grain
import numpy as np
from absl import flags
from job import Job, epochs


def read(index):
    time.sleep(0.008)
    return np.full(16, index, np.float32)


def main():
    job = Job()
    # Grain's worker processes read absl's flags.
    flags.FLAGS.mark_as_parsed()
    reading = job.arguments(num_threads=1, prefetch_buffer_size=12)
    records = grain.MapDataset.range(400_000).shuffle(seed=1).map(read)
    dataset = records.to_iter_dataset(grain.ReadOptions(**reading)).batch(6)
    clock = job.stopwatch()
    for _ in epochs(job.finish(dataset, applied=reading)):
        if clock.tick():
            break
        time.sleep(0.021)


if __name__ == "__main__":
    main()
