"""A function that fetches one batch with each call, as `measure` and `configure` take it."""

from __future__ import annotations

import functools
import numbers
from collections import deque
from collections.abc import Callable, Iterator
from concurrent import futures  # its pool cannot be imported once the main thread has ended
from typing import Any

from ..items.leaves import is_array, leaves, parts_of

# For the profiler: this only passes on a request for an item.
DOES_LOADERS_WORK = True

# As inputs, labels and masks. A longer tuple of arrays is a dataset that is held in memory.
_MOST_PARTS = 8
# Such as "train" and "val". With more, the arguments are positions in the data.
_MOST_KINDS_OF_CALL = 8
_PLAIN = (str, numbers.Number, type(None))


def is_batch(value: Any) -> bool:
    """A list or one array is not, since its entries may well be the items."""
    is_long = isinstance(value, tuple) and len(value) > _MOST_PARTS
    if parts_of(value) is None or isinstance(value, list) or is_long:
        return False
    return any(map(is_array, leaves(value)))


class Batches:
    """Without an end."""

    def __init__(self, fetch: functools.partial[Any], first: Any) -> None:
        self._fetch, self._fetched = fetch, [first]

    def __iter__(self) -> Iterator[Any]:
        while True:
            yield self._fetched.pop() if self._fetched else self._fetch()

    def as_written(self) -> tuple[Callable[..., Any], str | None]:
        """How the script passes any arguments is not known."""
        return self._fetch.func, None if self._fetch.keywords else ""


def prefetched(function: Callable[..., Any], items: int) -> Callable[..., Any]:
    """A call is made ahead once it has come twice. All calls take turns in one thread."""
    pool = futures.ThreadPoolExecutor(1, "feedrate-prefetch")
    queues: dict[Any, deque[futures.Future[Any]]] = {}

    @functools.wraps(function)
    def fetch(*args: Any, **kwargs: Any) -> Any:
        submit = functools.partial(pool.submit, function, *args, **kwargs)
        is_plain = all(isinstance(each, _PLAIN) for each in (*args, *kwargs.values()))
        key = (args, tuple(kwargs.items())) if is_plain else None
        if key not in queues:
            if is_plain and len(queues) < _MOST_KINDS_OF_CALL:
                queues[key] = deque()
            return submit().result()
        while len(queues[key]) <= items:
            queues[key].append(submit())
        return queues[key].popleft().result()

    return fetch
