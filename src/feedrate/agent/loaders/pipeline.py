"""The user's own pipeline as a workload."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sized
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from ..case import ALLOCATORS, Case
from ..errors import UsageError
from ..items.meter import meter_for
from ..settings import Settings
from ..workload import Workload
from . import settings as tuning
from .buffers import Cached
from .loader import Description, Layout
from .table import adapter_for_pipeline


def build(found: Any, arguments: dict[str, Any], case: Case, name: str = "the source") -> Workload:
    """`found` is an iterable, or a callable that returns one."""
    is_function = is_factory(found)
    parameters = parameters_of(found) if is_function else []
    settings = {key: value for key, value in case.settings.items() if key not in parameters}
    passed = {key: value for key, value in case.settings.items() if key in parameters}
    if case.process.allocator and "allocator" in parameters:
        passed["allocator"] = case.process.allocator
    if case.rank:
        place = {"rank": case.rank.index, "world_size": case.rank.count}
        passed |= {key: value for key, value in place.items() if key in parameters}
    if is_function:
        make = bind(found, arguments | passed, name)
    elif arguments:
        raise UsageError(f"--arg needs a function to call, and {name} is not one.")

    def describe() -> Description:
        return _describe(make() if is_function else found, settings, parameters, name)

    epochs = _Epochs(describe, rebuildable=is_function)
    first = epochs.current
    return Workload(
        kind=first.kind,
        start_epoch=epochs.start,
        meter_for=partial(
            meter_for, records_per_item=case.records_per_item, batching=first.batching
        ),
        layout=first.layout,
        pipeline=first.original,
        passed=tuple(passed),
        restartable=is_function or not isinstance(first.pipeline, Iterator),
    )


def is_factory(found: Any) -> bool:
    return callable(found) and (isinstance(found, type) or not tuning.is_iterable(found))


class _Epochs:
    """Starts each epoch, calling the user's function again where the pipeline is used up."""

    def __init__(self, describe: Callable[[], Description], rebuildable: bool) -> None:
        self.current = describe()
        self._describe = describe
        self._rebuildable = rebuildable
        self._one_shot = isinstance(self.current.pipeline, Iterator)
        self._started = 0

    def start(self) -> Iterator[Any]:
        self._started += 1
        if self._started > 1 and self._one_shot and self._rebuildable:
            self.current = self._describe()
        iterator: Iterator[Any] = iter(self.current.pipeline)
        if self._started == 2 and self._rebuildable and not self._one_shot:
            # An iterable that wraps a generator looks reusable, and is empty the second time.
            for item in iterator:
                return chain([item], iterator)
            self._one_shot = True
            return self.start()
        return iterator


def _describe(pipeline: Any, settings: Settings, parameters: list[str], name: str) -> Description:
    if isinstance(pipeline, (str, bytes)) or not tuning.is_iterable(pipeline):
        raise UsageError(
            f"{name} gives {type(pipeline).__name__}, which is not a pipeline. "
            "Name an iterable, or a function that returns one."
        )
    refuse_allocator(settings)
    pipeline = tuning.configured(pipeline, settings, name, parameters)
    if adapter := adapter_for_pipeline(pipeline):
        pipeline = adapter.sparing_files(pipeline)
        return replace(adapter.describe(pipeline), original=pipeline)
    layout = Layout(epoch_items=_length(pipeline), caches=isinstance(pipeline, Cached))
    return Description("iterable", pipeline, None, layout, pipeline)


def _length(pipeline: Any) -> int | None:
    try:
        return len(pipeline) if isinstance(pipeline, Sized) else None
    except (TypeError, OverflowError, NotImplementedError):
        return None


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):  # many built-ins have none
        return None


def refuse_allocator(settings: Settings) -> None:
    """A known one has become the process's own, so one that is still here is unknown."""
    if "allocator" in settings:
        raise UsageError(f"allocator takes {', '.join(ALLOCATORS)}, not {settings['allocator']!r}.")


def parameters_of(function: Callable[..., Any]) -> list[str]:
    signature = _signature(function)
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    parameters = signature.parameters.values() if signature else ()
    return [each.name for each in parameters if each.kind in named]


def bind(function: Callable[..., Any], arguments: dict[str, Any], name: str) -> Callable[[], Any]:
    if signature := _signature(function):
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise UsageError(
                f"Cannot call {name}: {error}. Give its arguments as --arg NAME=VALUE; "
                f"it takes: {', '.join(signature.parameters) or 'none'}."
            ) from None
    return partial(function, **arguments)
