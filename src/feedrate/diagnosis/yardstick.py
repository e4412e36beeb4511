"""What the cheapest things cost on this machine, so that no threshold is a time in seconds."""

import functools
import timeit
from dataclasses import dataclass

# Larger than a core's own caches.
_COPIED_BYTES = 16 << 20
_CALLS = 20_000


@dataclass(frozen=True)
class Yardstick:
    call_seconds: float
    copy_byte_seconds: float


@functools.cache
def measured() -> Yardstick:
    source, target = bytearray(b"x") * _COPIED_BYTES, bytearray(_COPIED_BYTES)

    def copy() -> None:
        target[:] = source

    return Yardstick(
        call_seconds=min(timeit.repeat(lambda: None, number=_CALLS, repeat=5)) / _CALLS,
        copy_byte_seconds=min(timeit.repeat(copy, number=1, repeat=5)) / _COPIED_BYTES,
    )
