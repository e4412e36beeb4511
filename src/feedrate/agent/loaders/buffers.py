"""Prefetching and caching for an iterable that has no framework to do it."""

from __future__ import annotations

import contextlib
import queue
import sys
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Any

# How long an abandoned epoch's thread is waited for, as it finishes its item.
_ENDING_SECONDS = 5.0


def prefetched(pipeline: Iterable[Any], items: int) -> Iterable[Any]:
    """Can be iterated as often as `pipeline` can."""
    if isinstance(pipeline, Iterator):
        return _ahead(pipeline, items)
    return _Prefetched(pipeline, items)


class _Prefetched:
    def __init__(self, pipeline: Any, items: int) -> None:
        self._pipeline, self._items = pipeline, items

    def __iter__(self) -> Iterator[Any]:
        return _ahead(self._pipeline, self._items)

    def __len__(self) -> int:
        return len(self._pipeline)


class _End:
    def __init__(self, error: BaseException | None) -> None:
        self.error = error


def _ahead(pipeline: Iterable[Any], items: int) -> Generator[Any, None, None]:
    ready: queue.Queue[Any] = queue.Queue(items)
    abandoned = threading.Event()

    def make() -> None:
        error = None
        try:
            for item in pipeline:
                ready.put(item)
                if abandoned.is_set():
                    return
        except BaseException as raised:
            error = raised
        if not abandoned.is_set():
            ready.put(_End(error))

    thread = threading.Thread(target=make, name="feedrate-prefetch", daemon=True)
    thread.start()
    try:
        while not isinstance(item := ready.get(), _End):
            yield item
        if item.error:
            raise item.error
    finally:
        abandoned.set()
        # Room for the one item that the thread may still be holding.
        with contextlib.suppress(queue.Empty):
            ready.get_nowait()
        # The next epoch must not run beside the end of this one.
        if not sys.is_finalizing() and thread is not threading.current_thread():
            thread.join(_ENDING_SECONDS)


class Cached:
    """Keeps the items of one pass, and gives them again in each later one."""

    def __init__(self, pipeline: Iterable[Any]) -> None:
        self._pipeline = pipeline
        self._rest: Iterator[Any] | None = None
        self._items: list[Any] = []

    def __iter__(self) -> Iterator[Any]:
        yield from self._items
        if self._rest is None:
            self._rest = iter(self._pipeline)
        for item in self._rest:
            self._items.append(item)
            yield item
