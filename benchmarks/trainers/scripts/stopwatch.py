"""The storage, the accelerator and the clock of these scripts. It knows nothing of feedrate.

`STOPWATCH_LOG` names a file for the steps, `STOPWATCH_SECONDS` ends the script that long after its
first step, and `FREE_DATA` makes every read take no time.
"""

import itertools
import os
import sys
import time

STEP_SECONDS = 0.04
READ_SECONDS = 0.0 if "FREE_DATA" in os.environ else 0.008

_first = None


def read(record=None):
    """One record's wait, as for a network drive."""
    if READ_SECONDS:
        time.sleep(READ_SECONDS)
    return record


def unless_free(loader):
    """For a loader that has work besides its reads. Free data is one batch, made beforehand."""
    return loader if READ_SECONDS else itertools.repeat(next(iter(loader)))


def step(records):
    """One training step, which leaves the CPU free as an accelerator does."""
    global _first
    now = time.monotonic()
    _first = _first or now
    is_first_rank = os.environ.get("LOCAL_RANK", "0") == "0"
    if is_first_rank and (path := os.environ.get("STOPWATCH_LOG")):
        with open(path, "a") as log:
            log.write(f"{now:.6f} {records}\n")
    if is_first_rank and now > _first + float(os.environ.get("STOPWATCH_SECONDS", "inf")):
        sys.exit(0)
    time.sleep(STEP_SECONDS)
