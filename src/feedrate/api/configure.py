"""`feedrate.configure`."""

import inspect
import sys
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial, wraps
from typing import Any

from feedrate.agent.case import ALLOCATORS
from feedrate.agent.errors import UsageError
from feedrate.agent.loaders import batch_function, proxies
from feedrate.agent.loaders.iterable import BUFFERS
from feedrate.agent.loaders.loader import is_iterable, library_loader
from feedrate.agent.loaders.pipeline import configured
from feedrate.agent.settings import Settings, SettingValue, whole_number
from feedrate.agent.trial import process_facts
from feedrate.runners import allocators

_NAME = "The pipeline"


def configure(pipeline: Any, settings: Mapping[str, SettingValue] | None) -> Any:
    """The pipeline with a finding's settings applied. The one that was given stays as it was.

    What is returned works wherever the pipeline did. A setting under which it would not is refused.

    `library_threads` also caps the thread pools of this process. `allocator` cannot be changed in
    a running process, so it gives a warning with the line to start it under.
    """
    own = dict(settings or {})
    is_plain = inspect.isfunction(pipeline) and not inspect.isgeneratorfunction(pipeline)
    if is_plain and own.keys() == {"prefetch"}:
        return _fetching(pipeline, own)
    if not is_iterable(pipeline):
        raise UsageError(
            f"configure takes a pipeline, not {type(pipeline).__name__}. "
            "If this function makes one, call it first."
        )
    allocator = own.pop("allocator", None)
    if allocator is not None and allocator not in ALLOCATORS:
        raise UsageError(f"allocator takes {', '.join(ALLOCATORS)}, not {allocator!r}.")
    if allocator is not None and allocator != process_facts.allocator():
        remedy = allocators.why_absent(allocator) or (
            f"Start it as: {allocators.shell_line(allocator)} python ..."
        )
        warnings.warn(f"A running process cannot change to {allocator}. {remedy}", stacklevel=2)
    original = proxies.original_of(pipeline)
    if not (own and library_loader(original)):
        # The others are those of a loader that it wraps, which a copy of it then holds.
        buffers = {name: own.pop(name) for name in BUFFERS if name in own}
        return _buffered(configured(pipeline, own, _NAME), buffers)
    changed = configured(original, own, _NAME)
    if "torch" in sys.modules:
        from feedrate.agent.loaders.lightning import keep_when_rebuilt

        keep_when_rebuilt(changed, own)
    return changed


def _fetching(function: Callable[..., Any], settings: Settings) -> Callable[..., Any]:
    """Only a call shows whether it fetches a batch, or makes a pipeline."""
    ahead = batch_function.prefetched(function, whole_number("prefetch", settings["prefetch"], 0))

    @wraps(function)
    def fetch(*args: Any, **kwargs: Any) -> Any:
        made = ahead(*args, **kwargs)
        if isinstance(made, Iterator) or library_loader(made):
            raise UsageError(f"{function.__name__} makes a pipeline. Configure what it returns.")
        return made

    return fetch


def _buffered(pipeline: Any, settings: Settings) -> Any:
    """An iterable of no library's, whose items come through a prefetch or a cache."""
    if isinstance(pipeline, Iterator) and settings.get("cache"):
        raise UsageError(
            "An iterator is read only once, so a cache has nothing to give. "
            "To keep its items, write list(loader)."
        )
    items = configured(pipeline, settings, _NAME)
    if items is pipeline or isinstance(pipeline, types.GeneratorType):
        return items
    methods = {"__iter__": items.__iter__}
    if isinstance(pipeline, Iterator):
        close = partial(_close, items, pipeline)
        methods = {"__iter__": lambda: pipeline, "__next__": items.__next__, "close": close}
    again = partial(_buffered, settings=settings)
    return proxies.proxy(pipeline, methods, remake=again, rebuilt=again)


def _close(*iterators: Any) -> None:
    for iterator in iterators:
        getattr(iterator, "close", tuple)()
