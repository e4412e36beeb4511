"""Print how often a worker's threads woke between two windows, and what the second one saw."""

import glob
import json
import multiprocessing
import sys
import time

from loading import load


def wakings():
    lines = (line for path in glob.glob("/proc/self/task/*/status") for line in open(path))  # noqa: SIM115
    return sum(int(line.split()[1]) for line in lines if line.startswith("voluntary"))


def rest(is_long):
    before = wakings()
    time.sleep(1 if is_long else 0)
    return wakings() - before


if __name__ == "__main__":
    module = load()
    profiler = module.Profiler()
    profiler.enter("pool")
    pool = multiprocessing.get_context(sys.argv[2]).Pool(1)
    profiler.leave()
    for window in range(2):
        woke = pool.apply(rest, [window])
        profiler.switch(module.TIMING)
        profiler.enter("pool")
        pool.apply(time.sleep, [0.3])
        profiler.leave(items=1, records=1)
        profiler.switch(module.OFF)
        raw = profiler.collect("pool")
    print(json.dumps([woke, raw]))
    pool.terminate()
    profiler.close()
