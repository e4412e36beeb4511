"""Put timed functions in the place of the user's own, so that their code cannot tell."""

from __future__ import annotations

import functools
import inspect
import operator
import os
from typing import Any

from ..patches import Method
from .entry import this_session
from .wrappers import Hook


class _Timed:
    """A timed function. Where it is pickled by value, as by cloudpickle, it is the plain one."""

    def __init__(self, original: Method, timed: Method) -> None:
        self._original, self._timed = original, timed

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._timed(*args, **kwargs)

    def __reduce__(self) -> Any:
        return operator.getitem, ([self._original], 0)


def stand_in(original: Method, timed: Method) -> Any:
    """A true function, so that it binds as a method and is pickled by its name."""
    inner, own = _Timed(original, timed), os.path.dirname(os.path.dirname(__file__)) + os.sep

    # It names no global, since cloudpickle would take those along.
    @functools.wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            return inner(*args, **kwargs)
        except BaseException as error:
            rest = error.__traceback__
            while rest and rest.tb_frame.f_code.co_filename.startswith(own):
                rest = rest.tb_next
            error.__traceback__ = rest
            del rest  # or this frame and the loader would live on in a cycle
            raise

    vars(function)["autograph_info__"] = None  # which keeps AutoGraph from rewriting it
    return function


def time_class(hook: Hook, kind: type, originals: dict[str, Any]) -> None:
    """`originals` has its `__iter__`, its `__next__`, or both."""
    holder = type("Holder", (), originals)
    if "__next__" not in originals or inspect.isgeneratorfunction(originals.get("__iter__")):
        hook.watch_class(holder)
        timed = {"__iter__": vars(holder)["__iter__"]}
    else:
        timed = _iterator_methods(hook, holder)
    for key, method in timed.items():
        setattr(kind, key, stand_in(originals[key], method))


def _iterator_methods(hook: Hook, holder: Any) -> dict[str, Method]:
    session = this_session()
    hook.watch_fetch(holder)

    def fetch(iterator: Any) -> Any:
        if not (session.lane.inside or session.by_iterator.get(iterator)):  # no `iter` came first
            hook.harmless(None, lambda: hook.adopt(iterator, hook.watched(iterator)))
        return holder.__next__(iterator)

    if not hasattr(holder, "__iter__"):
        return {"__next__": fetch}
    hook.watch_opening(holder, hook.watched)
    return {"__iter__": holder.__iter__, "__next__": fetch}
