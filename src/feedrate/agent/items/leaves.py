"""Walk the nested dicts, tuples and records that pipelines yield."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter, itemgetter
from typing import Any

Path = tuple[Callable[[Any], Any], ...]

# Deeper than any real batch; it ends the walk through an item that contains itself.
DEEPEST = 12
# A longer list holds records, and its first ones show what the rest are like.
_MOST_WALKED = 32


def is_array(value: Any) -> bool:
    return hasattr(type(value), "shape") and not isinstance(value, Mapping)


def shape_of(value: Any) -> tuple[Any, ...]:
    """An array's dimensions, None for a ragged one; nothing for anything else."""
    try:
        return tuple(value.shape) if is_array(value) else ()
    except (RuntimeError, TypeError, ValueError):  # a nested tensor has none
        return ()


def parts_of(value: Any) -> Any:
    """What a container holds, as a list, a tuple or a mapping. None for a leaf."""
    if isinstance(value, (list, tuple, Mapping)):
        return value
    kind = type(value)
    if dataclasses.is_dataclass(kind) and not is_array(value) and not hasattr(value, "nbytes"):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(kind)}
    return None


def leaves(item: Any, depth: int = 0) -> Iterator[Any]:
    """All the parts of an item that hold no others."""
    parts = parts_of(item)
    if parts is None:
        yield item
    elif depth < DEEPEST:
        for part in parts if isinstance(parts, (list, tuple)) else parts.values():
            yield from leaves(part, depth + 1)


def walk(item: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """An item's structure: containers before what they hold, each with the way to it."""
    yield path, item
    parts = parts_of(item)
    if parts is None or len(path) >= DEEPEST:
        return
    step: Callable[[Any], Any] = itemgetter if parts is item else attrgetter
    is_list = isinstance(parts, (list, tuple))
    for key in range(min(len(parts), _MOST_WALKED)) if is_list else list(parts):
        yield from walk(parts[key], (*path, step(key)))


def follow(item: Any, path: Path) -> Any:
    for step in path:
        item = step(item)
    return item
