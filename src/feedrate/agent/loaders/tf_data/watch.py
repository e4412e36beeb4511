"""Watch tf.data's iterators, which Keras's `fit` uses too."""

from __future__ import annotations

import sys
from collections import deque
from typing import Any

from ... import surroundings
from ...hook.session import session
from ...hook.side_table import SideTable
from ...hook.watched import Subject, Watched
from ...hook.wrappers import (
    fetching,
    followed_by,
    harmless,
    note_origin,
    opening,
    replace,
    under_watch,
)
from .watched_stages import CALLS, TIMED, TOKENS, GraphStages, chain

_KIND = "tf.data"
_IN_A_GRAPH = (
    "it is read inside a tf.function or a graph, where Python cannot time the wait. Fetch each "
    "batch outside the function; with Keras, leave steps_per_execution at 1"
)
# Optionals that have not been opened yet: their loader, and when they were asked for.
_PENDING: SideTable[tuple[Watched, float]] = SideTable()
# The Python functions that have been traced since the last stage was made.
_UNCLAIMED: deque[str] = deque(maxlen=64)


def patch_datasets(module: Any) -> None:
    replace(module.DatasetV2, "__init__", followed_by(_made))
    replace(module.DatasetV2, "__iter__", opening(_recognise))
    replace(module.DatasetV2, "reduce", followed_by(_is_eager))


def patch_iterators(module: Any) -> None:
    _patch_fetches(module.OwnedIterator, "_next_internal")
    replace(module.Iterator, "get_next", followed_by(_is_eager))


def patch_distributed(module: Any) -> None:
    for kind in (module.DistributedDataset, module.DistributedDatasetsFromFunction):
        replace(kind, "__init__", followed_by(note_origin))
        replace(kind, "__iter__", opening(_recognise))
    _patch_fetches(module.DistributedIteratorBase, "get_next")


def patch_optionals(module: Any) -> None:
    replace(module._OptionalImpl, "get_value", _delivering)


def patch_functions(module: Any) -> None:
    replace(module.FuncRegistry, "insert", _registering)
    replace(module.FuncRegistry, "__call__", _calling)


def _made(stage: Any, *_: Any) -> None:
    """A stage's functions are traced just before it is made."""
    note_origin(stage)
    if not _in_a_stage():
        CALLS.put(stage, surroundings.users_call())
        TOKENS.put(stage, list(_UNCLAIMED))
        _UNCLAIMED.clear()


def _registering(original: Any) -> Any:
    def insert(self: Any, *args: Any, **kwargs: Any) -> Any:
        token = original(self, *args, **kwargs)
        if harmless(None, _in_a_stage):
            _UNCLAIMED.append(token)
        return token

    return insert


def _calling(original: Any) -> Any:
    def call(self: Any, token: str, *args: Any) -> Any:
        calls = TIMED.get(token)
        if calls is None:
            return original(self, token, *args)
        calls.count += 1
        calls.probe.enter(calls.name)
        try:
            return original(self, token, *args)
        finally:
            calls.probe.leave(items=1, records=1)

    return call


def _patch_fetches(kind: type, fetch: str) -> None:
    out_of_range = sys.modules["tensorflow.python.framework.errors_impl"].OutOfRangeError
    replace(kind, fetch, fetching(out_of_range, can_time=_is_eager))
    replace(kind, "get_next_as_optional", fetching(defer=_await_value, can_time=_is_eager))


def _await_value(watched: Watched, asked: float, optional: Any) -> None:
    """Looking into it would cost two more ops. If it holds an item, the script will take it out."""
    watched.idle()
    _PENDING.put(optional, (watched, asked))


def _delivering(original: Any) -> Any:
    def get_value(self: Any, *args: Any, **kwargs: Any) -> Any:
        item = original(self, *args, **kwargs)
        if pending := _PENDING.pop(self):
            watched, asked = pending
            harmless(watched, lambda: watched.deliver(asked, watched.count(item)))
        return item

    return get_value


def _is_eager(owner: Any, *_: Any) -> bool:
    """If not, this is only the tracing of a fetch, and the fetches themselves will go unseen."""
    if sys.modules["tensorflow.python.eager.context"].executing_eagerly():
        return True
    if not _in_a_stage():
        session().not_observed(_KIND, _IN_A_GRAPH, getattr(owner, "_dataset", owner))
    return False


def _in_a_stage() -> bool:
    """Whether the function being traced is one that a pipeline calls, as in `map`."""
    return any(
        frame.f_globals.get("__name__") == "tensorflow.python.data.ops.structured_function"
        for frame in surroundings.frames()
    )


def _recognise(dataset: Any) -> tuple[Watched, Any] | None:
    if not _is_eager(dataset):
        return None
    source = getattr(dataset, "_original_dataset", None)
    pipeline = dataset if source is None else source
    return under_watch(pipeline, subject_of(pipeline))


def subject_of(dataset: Any) -> Subject:
    for stage in reversed(chain(dataset)):
        name = type(stage).__name__.lower()
        if "unbatch" in name:
            return Subject(_KIND, False, stages=GraphStages)
        size = getattr(stage, "_batch_size", getattr(stage, "_batch_size_t", None))
        if size is not None:
            return Subject(_KIND, True, int(size), stages=GraphStages)
    # Keras, among others, batches in a generator or by gathering indices.
    return Subject(_KIND, stages=GraphStages)
