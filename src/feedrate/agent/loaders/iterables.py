"""Watch any iterable that is handed to `feedrate.watch`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..hook.session import session
from ..hook.watched import Subject, Watched
from ..hook.windows import ProbedStages
from ..hook.wrappers import fetching, harmless, opening
from .grain import watch as for_grain
from .tf_data import watch as for_tensorflow
from .torch import watch as for_torch


class Cursor:
    """One pass. It stands in for the real iterator, whose class may be one that cannot change."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self.iterator = iterator

    @fetching()
    def __next__(self) -> Any:
        return next(self.iterator)


def watch(iterable: Iterable[Any]) -> tuple[Watched | None, Callable[[Any], Cursor]]:
    """Its watch, and a way to begin a pass, given the function that makes the real iterator."""
    watched = harmless(None, lambda: session().watched_for(iterable, _subject_of(iterable)))
    found = (watched, iterable) if watched else None
    return watched, opening(lambda _: found)(lambda start: Cursor(start()))


def is_traced(pipeline: Any) -> bool:
    """Whether this is tf.data in a `tf.function`, where a fetch only adds an op to the graph."""
    is_tensorflows = hasattr(type(pipeline), "element_spec") and "tensorflow" in sys.modules
    return is_tensorflows and not sys.modules["tensorflow"].executing_eagerly()


def other_fetches(iterator: Any, timed_next: Callable[[], Any]) -> dict[str, Callable[..., Any]]:
    """Keras takes the items of a tf.data iterator by these methods."""
    if not hasattr(type(iterator), "get_next_as_optional"):
        return {}

    def timed(name: str, wrap: Callable[[Any], Any]) -> Callable[..., Any]:
        def fetch(*args: Any, **kwargs: Any) -> Any:
            if not is_traced(iterator):
                with contextlib.suppress(StopIteration):  # the iterator's own way to end follows
                    return wrap(timed_next())
            return getattr(iterator, name)(*args, **kwargs)

        return fetch

    optional = sys.modules["tensorflow"].experimental.Optional
    wraps = {"get_next": lambda item: item, "get_next_as_optional": optional.from_value}
    return {name: timed(name, wrap) for name, wrap in wraps.items()}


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
