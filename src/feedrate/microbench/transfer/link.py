"""What a framework provides so that one of its transfer paths can be timed."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from feedrate.microbench.transfer.pattern import Array, Pattern

# One whole transfer. When it returns, the bytes have arrived.
Call: TypeAlias = Callable[[], Any]


class Link:
    """As it stands, NumPy's own copy into a new array."""

    def sender(self, array: Array) -> Call:
        return array.copy

    def fetcher(self, pattern: Pattern) -> Call:
        """Gives the framework a value with these contents, which the call then fetches."""
        return pattern.array().copy

    def holds(self, result: Any, pattern: Pattern) -> bool:
        """Whether what a sender returned, or the place that it sent to, has these contents."""
        return pattern.matches(np.asarray(result))


class Memcpy(Link):
    """A copy into memory that is already mapped: what one core can do at best. It only sends."""

    def sender(self, array: Array) -> Call:
        return partial(_copy_into, np.zeros_like(array), array)


def _copy_into(target: Array, array: Array) -> Array:
    np.copyto(target, array)
    return target
