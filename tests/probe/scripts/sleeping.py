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
    session = load()
    probe = session.Probe()
    probe.enter("pool")
    pool = multiprocessing.get_context(sys.argv[2]).Pool(1)
    probe.leave()
    for window in range(2):
        woke = pool.apply(rest, [window])
        probe.switch(session.TIMING)
        probe.enter("pool")
        pool.apply(time.sleep, [0.3])
        probe.leave(items=1, records=1)
        probe.switch(session.OFF)
        raw = probe.collect("pool")
    print(json.dumps([woke, raw]))
    pool.terminate()
    probe.close()
