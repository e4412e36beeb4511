"""Time chosen methods for a trace, on any thread, and in forked workers too."""

import functools
import os
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import msgspec

from ..spans import Span

# The process that consumes, as every part of a trial names it.
TRIAL = "trial"


class SpanLog:
    """Spans are appended to a file, which a forked worker shares without being told."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._file = cleanup.enter_context(tempfile.TemporaryFile("a+b", buffering=0))  # noqa: SIM115
        self._pid = os.getpid()

    def patch(self, owner: type, name: str, wrap: Callable[[Any], Any]) -> None:
        """Replace a method with what `wrap` makes of it, until the cleanup."""
        if name in vars(owner):
            self._cleanup.callback(setattr, owner, name, vars(owner)[name])
        else:
            self._cleanup.callback(delattr, owner, name)
        setattr(owner, name, wrap(getattr(owner, name)))

    def timed(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._span(name):
                return function(*args, **kwargs)

        return call

    def timed_items(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """For a generator: the making of each item, without the time that its consumer takes."""

        @functools.wraps(function)
        def items(*args: Any, **kwargs: Any) -> Generator[Any, None, None]:
            with closing(function(*args, **kwargs)) as made:
                yield from iter(self.timed(name, lambda: next(made, None)), None)

        return items

    def spans(self) -> list[Span]:
        self._file.seek(0)
        # A worker that was ended may have left half a line.
        lines = self._file.read().split(b"\n")[:-1]
        return list(map(msgspec.json.Decoder(Span).decode, lines))

    @contextmanager
    def _span(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            seconds, pid = time.perf_counter() - began, os.getpid()
            process = TRIAL if pid == self._pid else f"worker {pid}"
            span = Span(name, "stage", process, threading.current_thread().name, began, seconds)
            if not self._file.closed:
                self._file.write(msgspec.json.encode(span) + b"\n")
