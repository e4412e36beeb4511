"""A loop over a Grain dataset that times itself."""

import argparse
import time

import grain
import numpy as np
from absl import flags
from timing import OwnClock, load


def read(index):
    return np.full(16, load(index, 3.0), np.float32)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    flags.FLAGS.mark_as_parsed()
    reading = grain.ReadOptions(num_threads=options.threads, prefetch_buffer_size=options.threads)
    records = grain.MapDataset.range(8 * options.steps).shuffle(0).map(read)
    dataset = records.to_iter_dataset(reading).batch(8)
    if options.workers:
        dataset = dataset.mp_prefetch(grain.MultiprocessingOptions(options.workers))
    clock = OwnClock()
    for _ in clock.over(dataset):
        time.sleep(0.01)
    clock.report()


if __name__ == "__main__":
    main()
