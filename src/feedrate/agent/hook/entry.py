"""The two ways into the hook: a script imports a library, or calls `feedrate.watch`."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from ..loaders.loader import loader_for, loader_of_library
from ..profiler.profiler import instrument_library
from .session import FOLDER_VARIABLE, Session
from .watched_loader import Watched
from .wrappers import Cursor, Hook

# The copy of the agent that `sitecustomize` has loaded by its path.
_BY_PATH = "_feedrate_agent"
_IS_BY_PATH = __name__.partition(".")[0] == _BY_PATH


@functools.lru_cache(maxsize=1)
def this_session() -> Session:
    folder = os.environ[FOLDER_VARIABLE] if _IS_BY_PATH else None
    return Session(folder)


def watch_library(package: str) -> None:
    loader = loader_of_library(package)
    hook = Hook(this_session(), loader)
    # First, so that the profiler's wrappers run inside the hook's. Timing does not need them.
    with contextlib.suppress(Exception):
        instrument_library(package)
    loader.note_origins(hook.patches)
    loader.watch(hook)


def is_hooked() -> bool:
    """Whether this process runs below a command that watches it, and that reports."""
    return _BY_PATH in sys.modules


def watch_iterable(iterable: Iterable[Any]) -> tuple[Watched | None, Callable[[Any], Cursor]]:
    """Its watch, and a way to begin a pass, given the function that makes the real iterator."""
    if is_hooked() and not _IS_BY_PATH:
        hooks_own = importlib.import_module(f"{_BY_PATH}.hook.entry")
        return hooks_own.watch_iterable(iterable)  # type: ignore[no-any-return]
    hook = Hook(this_session(), loader_for(iterable))
    found = hook.harmless(None, hook.watched, iterable)
    return found and found[0], hook.beginning(lambda _: found, lambda start: start())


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
