"""A workload whose every item has also been through the user's training step."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import UsageError
from ..items.meter import Meter, finisher_for
from ..loaders.loader import Layout
from ..workload import Workload


def with_step(workload: Workload, function: Any, replay: bool) -> Workload:
    if not callable(function):
        raise UsageError(f"--step needs a function of one batch, not {type(function).__name__}.")
    if replay:
        workload = _replayed(workload)

    def meter_for(first: Any) -> Meter:
        meter, run = workload.meter_for(first), _caller(function, first)

        def finish(item: Any) -> Any:
            item = meter.finish(item) if meter.finish else item
            # The step may take fields out of a dict that is still to be counted or replayed.
            outcome = run(dict(item) if type(item) is dict else item)
            if wait := finisher_for(outcome):
                wait(outcome)
            return item

        return dataclasses.replace(meter, finish=finish)

    return dataclasses.replace(workload, meter_for=meter_for)


def _caller(function: Callable[..., Any], item: Any) -> Callable[[Any], Any]:
    """`step(batch)`, or `step(images, labels)` where only that fits."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return function
    if _accepts(signature, [item]):
        return function
    if isinstance(item, (list, tuple)) and _accepts(signature, list(item)):
        return lambda item: function(*item)
    raise UsageError(f"The step takes {signature}. It must take one batch, or a batch's parts.")


def _accepts(signature: inspect.Signature, arguments: list[Any]) -> bool:
    try:
        signature.bind(*arguments)
    except TypeError:
        return False
    return True


def _replayed(workload: Workload) -> Workload:
    """The first item over and over, with the pipeline stopped: what a free loader would give."""
    meters: list[Meter] = []

    def start_epoch() -> Iterator[Any]:
        iterator = workload.start_epoch()
        for item in itertools.islice(iterator, 1):
            meter = workload.meter_for(item)
            item = meter.finish(item) if meter.finish else item
            count = meter.count if isinstance(meter.count, int) else meter.count(item)
            meters.append(dataclasses.replace(meter, count=count, finish=None))
            getattr(iterator, "close", tuple)()
            return itertools.repeat(item)
        return iter(())

    return dataclasses.replace(
        workload,
        start_epoch=start_epoch,
        meter_for=lambda _: meters[0],
        layout=Layout(endless=True),
        restartable=False,
    )
