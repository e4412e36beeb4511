"""Time a pool's worker in a window that opens after it has started, and print the result."""

import json
import multiprocessing
import sys
import time

from loading import load


def work():
    end = time.thread_time() + 0.01
    while time.thread_time() < end:
        sum(range(500))


if __name__ == "__main__":
    module = load()
    profiler = module.Profiler()
    profiler.enter("pool")
    pool = multiprocessing.get_context(sys.argv[2]).Pool(1)
    pool.apply(work)
    profiler.leave()
    profiler.switch(module.TIMING)
    for _ in range(30):
        profiler.enter("pool")
        pool.apply(work)
        profiler.leave(items=1, records=1)
    profiler.switch(module.OFF)
    print(json.dumps(profiler.collect("pool")))
    pool.terminate()
    profiler.close()
