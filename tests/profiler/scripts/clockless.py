"""Time a worker that naps and then works, as on macOS, and print the result."""

import json
import multiprocessing
import time

from loading import load

del time.pthread_getcpuclockid


def nap():
    time.sleep(0.03)


def work():
    end = time.thread_time() + 0.01
    while time.thread_time() < end:
        sum(range(500))


if __name__ == "__main__":
    module = load()
    profiler = module.Profiler()
    profiler.enter("pool")
    pool = multiprocessing.get_context("spawn").Pool(1)
    pool.apply(work)
    profiler.leave()
    profiler.switch(module.TIMING)
    for _ in range(20):
        profiler.enter("pool")
        pool.apply(nap)
        pool.apply(work)
        profiler.leave(items=1, records=1)
    profiler.switch(module.OFF)
    print(json.dumps(profiler.collect("pool")))
    pool.terminate()
    profiler.close()
