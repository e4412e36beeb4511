"""How many records an item holds, by the rules of `workloads.counting`, without a framework."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

# An item's first parts are enough to find its batch, and a long list is not walked to its end.
MOST_PARTS = 32
MOST_DEPTH = 4


def choose(first: Any, batched: bool | None, size: int | None) -> tuple[str, Callable[[Any], int]]:
    """The rule's name, and the count. `batched` is None where the loader does not say."""
    if _replicas(first):
        return _over_replicas(first, batched)
    if batched is False:
        return "declared-batching", lambda item: 1
    rule = "declared-batching" if batched else "first-dimension"
    parts = list(_parts(first, ()))
    shapes = [(path, _shape(part)) for path, part in parts if hasattr(part, "shape")]
    # The batch comes first, or second in a time-major array.
    for axis in (0, 1):
        for path, shape in shapes:
            if shape[axis : axis + 1] == (size,):
                return rule, _reader(path, axis, size)
    for path, part in reversed(parts):
        if isinstance(part, (list, tuple)) and len(part) == size:
            return rule, _reader(path, None, size)
    firsts = {(*shape, None)[0] for _, shape in shapes}
    shared = firsts.pop() if len(firsts) == 1 else None
    if shared is not None and shared <= (size or shared):
        return rule, _reader(shapes[0][0], 0, size)
    return (rule if size else "one-per-item"), lambda item: size or 1


def _replicas(item: Any) -> list[Any]:
    """The shares of a batch that `tf.distribute` has divided, of its first field."""
    fields = (part for _, part in _parts(item, ()) if type(part).__name__ == "PerReplica")
    return next((list(field.values) for field in fields), [])


def _over_replicas(first: Any, batched: bool | None) -> tuple[str, Callable[[Any], int]]:
    rule, count = choose(_replicas(first)[0], batched, None)
    return rule, lambda item: sum(map(count, _replicas(item)))


def _parts(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    yield path, value
    if len(path) < MOST_DEPTH and isinstance(value, (Mapping, list, tuple)):
        keys = list(value) if isinstance(value, Mapping) else range(len(value))
        for key in keys[:MOST_PARTS]:
            yield from _parts(value[key], (*path, key))


def _shape(array: Any) -> tuple[Any, ...]:
    try:
        return tuple(array.shape)
    except Exception:  # a nested tensor has none
        return ()


def _reader(path: tuple[Any, ...], axis: int | None, size: int | None) -> Callable[[Any], int]:
    def count(item: Any) -> int:
        try:
            for key in path:
                item = item[key]
            return len(item) if axis is None else int(item.shape[axis])
        except Exception:  # an item of another structure
            return size or 1

    return count
