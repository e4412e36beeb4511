"""Walk the nested dicts, tuples and records that pipelines yield."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter, itemgetter
from typing import Any

Path = tuple[Callable[[Any], Any], ...]

# Deeper than any real batch; it ends the walk through an item that contains itself.
DEEPEST = 12


def is_array(value: Any) -> bool:
    return hasattr(type(value), "shape") and not isinstance(value, Mapping)


def steps_into(value: Any) -> list[Callable[[Any], Any]] | None:
    """How to reach each part of a container, or None for a leaf."""
    if isinstance(value, Mapping):
        return [itemgetter(key) for key in value]
    if isinstance(value, (list, tuple)):
        return [itemgetter(index) for index in range(len(value))]
    if dataclasses.is_dataclass(value) and not is_array(value) and not hasattr(value, "nbytes"):
        return [attrgetter(each.name) for each in dataclasses.fields(value)]
    return None


def walk(item: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every part of an item, containers before what they hold, each with the way to it."""
    yield path, item
    if len(path) < DEEPEST:
        for step in steps_into(item) or ():
            yield from walk(step(item), (*path, step))


def leaves(item: Any, depth: int = 0) -> Iterator[Any]:
    """The parts of an item that hold no others. Cheaper than `walk`, for use while timing."""
    if isinstance(item, (list, tuple)):
        parts: Any = item
    elif isinstance(item, Mapping):
        parts = item.values()
    elif (steps := steps_into(item)) is not None:
        parts = [step(item) for step in steps]
    else:
        yield item
        return
    if depth < DEEPEST:
        for part in parts:
            yield from leaves(part, depth + 1)


def follow(item: Any, path: Path) -> Any:
    for step in path:
        item = step(item)
    return item


def shape_of(value: Any) -> tuple[Any, ...]:
    """An array's dimensions, None for a ragged one; nothing for anything else."""
    return tuple(value.shape) if is_array(value) else ()
