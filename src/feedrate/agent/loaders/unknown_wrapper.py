"""A class of the user's, or of a library that is not known here, that wraps one DataLoader."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from ..experiment.reach import Reach
from . import kept_iterators
from .loader import Wrapper, library_loader
from .proxies import original_of

# A prefetcher around a wrapper that moves batches, around one that regroups them.
_DEEPEST = 3


class UnknownWrapper(Wrapper):
    """A shallow copy of it, with another loader in the attribute that holds one, is a fresh one."""

    kind = "iterable"

    def owns(self, pipeline: Any) -> bool:
        try:
            return _wraps(pipeline, _DEEPEST)
        except Exception:  # its attributes are the user's, and may do anything when they are read
            return False

    def inner(self, pipeline: Any) -> Any:
        return _held(pipeline, _DEEPEST)[0]

    def around(self, pipeline: Any, inner: Any) -> Any:
        copied, old = kept_iterators.shallow_copy(original_of(pipeline)), self.inner(pipeline)
        state = vars(copied)
        state.update({name: inner for name, each in state.items() if original_of(each) is old})
        kept_iterators.renew(copied, partial(iter, inner))
        return copied

    def is_timed_outside(self, pipeline: Any, in_experiments: bool) -> bool:
        """A class that holds a model may be the training loop itself, and yield its losses."""
        held = Reach([pipeline], apart=[self.inner(pipeline)]).objects
        trains = any(hasattr(type(each), "zero_grad") for each in held)
        return not trains and super().is_timed_outside(pipeline, in_experiments)


WRAPPER = UnknownWrapper()


def _wraps(value: Any, depth: int) -> bool:
    is_candidate = isinstance(value, Iterable) and hasattr(value, "__dict__")
    return is_candidate and len(_held(value, depth)) == 1 and _can_be_copied(value)


def _can_be_copied(wrapper: Any) -> bool:
    """A copy must neither close what the original uses, nor read on from one of its iterators."""
    kind: Any = type(original_of(wrapper))
    held = (each for each in vars(wrapper).values() if isinstance(each, Iterator))
    is_plain = kind.__new__ is object.__new__ and not hasattr(kind, "__del__")
    return is_plain and all(map(kept_iterators.is_loaders_iterator, held))


def _held(wrapper: Any, depth: int) -> list[Any]:
    parts = map(original_of, getattr(wrapper, "__dict__", {}).values())
    return list({id(each): each for each in parts if _is_loader(each, depth)}.values())


def _is_loader(value: Any, depth: int) -> bool:
    if not hasattr(type(value), "__iter__") or kept_iterators.is_loaders_iterator(value):
        return False
    if loader := library_loader(value):
        return isinstance(loader, Wrapper) or hasattr(type(value), "_get_iterator")
    return depth > 1 and _wraps(value, depth - 1)
