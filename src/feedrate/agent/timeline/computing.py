"""Keep cores busy, as a model's own code does: on several threads, and without the GIL."""

import math
import threading
import time
import zlib

# zlib lets go of the GIL for more than 5 kB. This much takes 10 to 100 microseconds, and stays in
# the core's own cache.
_BLOCK = bytes(128 << 10)


def compute(seconds: float, cores: float) -> None:
    """Use `seconds * cores` of CPU time. That takes longer where other work wants the cores."""
    count = math.ceil(cores)
    each_seconds = seconds * cores / count
    others = [threading.Thread(target=_spin, args=(each_seconds,)) for _ in range(count - 1)]
    began = time.thread_time()
    for thread in others:
        thread.start()
    _spin(each_seconds - (time.thread_time() - began))
    for thread in others:
        thread.join()


def _spin(cpu_seconds: float) -> None:
    until = time.thread_time() + cpu_seconds
    while time.thread_time() < until:
        zlib.adler32(_BLOCK)
