"""No library's loader, wrapped in `feedrate.watch`: a generator, or a class that makes one."""

import itertools
import time

import numpy as np
from job import Job

import feedrate


def pages():
    for page in itertools.count():
        time.sleep(0.017)
        yield np.arange(8 * page, 8 * page + 8)


class Table:
    def __iter__(self):
        return pages()


def main():
    job = Job(kind="generator")
    loader = {"generator": pages, "class": Table}[job.options.kind]()
    clock = job.stopwatch()
    for _ in feedrate.watch(job.finish(loader)):
        if clock.tick():
            break
        time.sleep(0.023)


if __name__ == "__main__":
    main()
