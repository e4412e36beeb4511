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
    session = load()
    probe = session.Probe()
    probe.enter("pool")
    pool = multiprocessing.get_context(sys.argv[2]).Pool(1)
    pool.apply(work)
    probe.leave()
    probe.switch(session.TIMING)
    for _ in range(30):
        probe.enter("pool")
        pool.apply(work)
        probe.leave(items=1, records=1)
    probe.switch(session.OFF)
    print(json.dumps(probe.collect("pool")))
    pool.terminate()
    probe.close()
