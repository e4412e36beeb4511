"""Check the benchmark itself: that each expert's version delivers the same records, and sooner."""

import argparse
import hashlib
import importlib
import itertools
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
from cases import locate, select

import feedrate

ENDLESS = {"grain_data:pretraining": 64}


def epochs(source, limit):
    """A function that starts the next epoch."""
    module, name = source.split(":")
    if module == "data":
        return lambda: feedrate.read(locate(source), batch_size=32)
    make = getattr(importlib.import_module(module), name)
    pipeline = make()
    if limit:
        stream = iter(pipeline)
        return lambda: itertools.islice(stream, limit)
    return make if isinstance(pipeline, Iterator) else lambda: pipeline


def columns(item):
    if isinstance(item, Mapping):
        return [column for key in sorted(item) for column in columns(item[key])]
    if isinstance(item, tuple | list):
        return [column for part in item for column in columns(part)]
    if hasattr(item, "dense_shape"):
        return [np.asarray(item.values)]
    return [np.asarray(item.values if hasattr(item, "offsets") else item)]


def records(epoch, case):
    """How often each record came. Of random values, only the shape counts."""
    seen = Counter()
    for item in epoch:
        if case.cause == "heavy-field":
            item.pop("photo", None)
        arrays = columns(item)
        aligned = len({len(array) for array in arrays}) == 1
        for record in zip(*arrays, strict=True) if aligned else [arrays]:
            values = map(np.asarray, record)
            parts = [b"%r" % (v.shape,) if case.random and v.ndim else v.tobytes() for v in values]
            seen[hashlib.sha1(b"".join(parts)).digest()] += 1
    return seen


def examine(source, case):
    """The first epoch's records, and the seconds of the second epoch."""
    start = epochs(source, ENDLESS.get(case.source))
    seen = records(start(), case) if case.cause else None
    step_seconds = float(case.step.removesuffix("ms")) / 1000 if case.step and case.cause else 0
    began = time.perf_counter()
    for _ in start():
        time.sleep(step_seconds)
    return seen, time.perf_counter() - began


def check(case):
    if case.line:
        case.where()
    seen, seconds = examine(case.source, case)
    if case.cause is None:
        print(f"{case.name:40}{seconds:6.2f} s without its step", flush=True)
        return True
    expected, fixed_seconds = examine(case.fixed, case)
    same = seen == (expected + expected if case.cause == "duplicate-records" else expected)
    print(
        f"{case.name:40}{seconds:6.2f} s, fixed {fixed_seconds:5.2f} s  "
        f"{'same records' if same else 'OTHER RECORDS'}",
        flush=True,
    )
    return same


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="such as 'tf_data.*'")
    chosen = select(parser.parse_args().patterns)
    # One fix changes the allocator for the rest of the process.
    chosen.sort(key=lambda case: case.cause == "allocator")
    outcomes = [check(case) for case in chosen]
    sys.exit(0 if all(outcomes) else 1)
