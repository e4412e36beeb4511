"""Pipelines without a framework. A comment names each line that a test looks for."""

import multiprocessing
import queue
import random
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

NOISE = random.Random(0).randbytes(1 << 16)


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:  # spin
        sum(range(200))


def squeeze(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        zlib.compress(NOISE[:16384])  # squeeze


def quarters():
    """Four equal costs, of which a plain sampling thread sees only those that release the GIL."""
    while True:
        first()
        second()
        squeeze(0.002)
        time.sleep(0.002)  # nap
        yield 1


def first():
    end = time.thread_time() + 0.002
    while time.thread_time() < end:
        [number * number for number in range(300)]  # squares


def second():
    spin(0.002)


def shuffled():
    def read():
        for number in range(10**9):
            yield bytes(1000 + number % 2)

    def mix(records):
        buffer = []
        for record in records:
            buffer.append(record)
            if len(buffer) >= 500:
                yield buffer.pop(random.randrange(len(buffer)))

    def group(records):
        while True:
            yield [next(records) for _ in range(8)]

    return group(mix(read()))


def prefetched():
    ready = queue.Queue(2)

    def produce():
        while True:
            time.sleep(0.004)  # produce
            ready.put(1)

    threading.Thread(target=produce, daemon=True).start()
    while True:
        yield ready.get()


def hog(_):
    spin(0.003)
    time.sleep(0.0001)


def hogging_threads():
    with ThreadPoolExecutor(4) as pool:
        while True:
            yield from (1 for _ in pool.map(hog, range(64)))


def process_pool(method="spawn"):
    with multiprocessing.get_context(method).Pool(2) as pool:
        while True:
            yield from (1 for _ in pool.imap(hog, range(64)))


def leaking():
    kept = []
    while True:
        kept.append(NOISE * 2)
        time.sleep(0.002)
        yield 1


def searching():
    known = list(range(100_000))
    while True:
        found = -1 in known  # search
        record = str(found)
        yield record.upper()
