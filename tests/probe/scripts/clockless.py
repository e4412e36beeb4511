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
    session = load()
    probe = session.Probe()
    probe.enter("pool")
    pool = multiprocessing.get_context("spawn").Pool(1)
    pool.apply(work)
    probe.leave()
    probe.switch(session.TIMING)
    for _ in range(20):
        probe.enter("pool")
        pool.apply(nap)
        pool.apply(work)
        probe.leave(items=1, records=1)
    probe.switch(session.OFF)
    print(json.dumps(probe.collect("pool")))
    pool.terminate()
    probe.close()
