"""The script's own signal handlers, while the job is kept waiting or its loader is read ahead."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

Handler = Callable[[int, Any], object]

# By which a user or a scheduler asks a job to save its work and end.
_REQUESTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# A signal that is repeated after this long is for a loader that hangs.
_REPEAT_SECONDS = 5.0


class Signalled(BaseException):
    """A handler has run, and may have raised `error`. The script needs its thread back."""

    def __init__(self, error: Exception | None) -> None:
        self.error = error


def is_an_interruption(error: BaseException) -> bool:
    """Whether a signal has caused it, so that it is for the script, and at once."""
    if isinstance(error, (KeyboardInterrupt, Signalled)):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(map(_is_given, frames[1:], frames))


def _is_given(frame: FrameType, caller: FrameType) -> bool:
    """A handler is known by its last argument, since it may have put another in its place."""
    values = list(frame.f_locals.values())
    values += [each[-1] for each in values if type(each) is tuple and each]
    return any(each is caller for each in values)


def ending_the_wait() -> contextlib.AbstractContextManager[None]:
    """A handler often only sets a flag, which a loop that is kept waiting would never see."""

    def handle(handler: Handler, number: int, frame: Any) -> None:
        try:
            handler(number, frame)
        except Exception as error:
            raise Signalled(error) from None
        raise Signalled(None)

    return _through(handle)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """A handler that saved a checkpoint in here would find the loader ahead of the model."""
    caught: list[tuple[float, Handler, int, Any]] = []

    def handle(handler: Handler, number: int, frame: Any) -> None:
        if caught and time.monotonic() > caught[0][0] + _REPEAT_SECONDS:
            handler(number, frame)
        else:
            caught.append((time.monotonic(), handler, number, frame))

    try:
        with _through(handle):
            yield
    finally:
        for _, handler, number, frame in caught:
            try:
                handler(number, frame)
            except Exception as error:
                raise Signalled(error) from None


@contextlib.contextmanager
def _through(handle: Callable[[Handler, int, Any], None]) -> Iterator[None]:
    handlers: dict[int, Any] = {}

    def ours(number: int, frame: Any) -> None:
        handle(handlers[number], number, frame)

    try:
        for number in _REQUESTS if threading.current_thread() is threading.main_thread() else ():
            handler = signal.getsignal(number)
            if callable(handler) and handler is not signal.default_int_handler:
                handlers[number] = handler
                signal.signal(number, ours)
        yield
    finally:
        for each, handler in handlers.items():
            if signal.getsignal(each) is ours:
                signal.signal(each, handler)
