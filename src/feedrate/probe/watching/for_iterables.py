"""Watch any iterable that is handed to `feedrate.watch`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import for_grain, for_tensorflow, for_torch
from .session import session
from .stages import ProbedStages
from .watched import Subject, Watched
from .wrapping import fetching, harmless, opening


class Cursor:
    """One pass. It stands in for the real iterator, whose class may be one that cannot change."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator

    def __iter__(self) -> Cursor:
        return self

    @fetching()
    def __next__(self) -> Any:
        return next(self._iterator)


def watch(iterable: Iterable[Any]) -> tuple[Watched | None, Callable[[], Iterator[Any]]]:
    """Its watch, and a way to begin a pass."""
    watched = harmless(None, lambda: session().watched_for(iterable, _subject_of(iterable)))
    found = (watched, iterable) if watched else None
    begin = opening(lambda _: found)(lambda each: Cursor(iter(each)))
    return watched, lambda: begin(iterable)


def _subject_of(iterable: Any) -> Subject:
    for kind in type(iterable).__mro__:
        package = str(kind.__module__).partition(".")[0]
        if (package, kind.__name__) == ("torch", "DataLoader"):
            return for_torch.subject_of(iterable)
        if (package, kind.__name__) == ("tensorflow", "DatasetV2"):
            return for_tensorflow.subject_of(iterable)
        if package == "grain" and not isinstance(iterable, Iterator):
            return for_grain.subject_of(iterable)
    return Subject("iterable", stages=ProbedStages)
