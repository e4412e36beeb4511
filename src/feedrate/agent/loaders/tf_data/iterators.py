"""Watch tf.data's iterators, which Keras's `fit` uses too."""

from __future__ import annotations

import atexit
import weakref
from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops, iterator_ops, optional_ops
from tensorflow.python.distribute import input_lib
from tensorflow.python.ops import script_ops

from ... import user_code
from ...hook.entry import this_session
from ...hook.side_table import SideTable
from ...hook.watched_loader import Watched
from ...hook.wrappers import Found, Hook
from ...patches import Method
from ...timeline.ring import LAST_ITEM
from .executions import watch_executions
from .watched_stages import CALLS, TIMED, TOKENS

_IN_A_GRAPH = (
    "it is read inside a tf.function or a graph, where Python cannot time the wait. Fetch each "
    "batch outside the function. Keras's steps_per_execution is timed, but not under a "
    "distribution strategy or op determinism"
)


class Iterators:
    def __init__(self, hook: Hook) -> None:
        self._hook = hook
        # Optionals that have not been opened yet: their loader, and when they were asked for.
        self._pending: SideTable[tuple[Watched, float]] = SideTable()
        # The Python functions that have been traced since the last stage was made.
        self._unclaimed: deque[str] = deque(maxlen=64)

    def watch(self) -> None:
        """A private class that has moved costs only its own part."""
        for part in (self._datasets, self._optionals, self._functions, self._distributed):
            self._hook.harmless(None, part)
        self._hook.patches.when_imported("keras", partial(watch_executions, self._hook))

    def _datasets(self) -> None:
        hook = self._hook
        hook.after(dataset_ops.DatasetV2, "__init__", self._note_stage)
        hook.watch_opening(dataset_ops.DatasetV2, self._recognise)
        self._watch_fetches(iterator_ops.OwnedIterator, "_next_internal")
        # It waits for the autotuner, at times for over a second.
        hook.watch_release(iterator_ops.OwnedIterator, _release)
        alive: weakref.WeakSet[Any] = weakref.WeakSet()
        hook.patches.after(iterator_ops.OwnedIterator, "__init__", lambda made, *_: alive.add(made))
        atexit.register(hook.harmless, None, _release_if_stopped, alive)
        hook.after(dataset_ops.DatasetV2, "reduce", self._is_eager)
        hook.after(iterator_ops.Iterator, "get_next", self._is_eager)

    def _optionals(self) -> None:
        self._hook.patches.wrap(optional_ops._OptionalImpl, "get_value", self._delivering)

    def _functions(self) -> None:
        self._hook.patches.wrap(script_ops.FuncRegistry, "insert", self._registering)
        self._hook.patches.wrap(script_ops.FuncRegistry, "__call__", _calling)

    def _distributed(self) -> None:
        for kind in (input_lib.DistributedDataset, input_lib.DistributedDatasetsFromFunction):
            self._hook.after(kind, "__init__", user_code.note_origin)
            self._hook.watch_opening(kind, self._recognise)
        self._watch_fetches(input_lib.DistributedIteratorBase, "get_next")

    def _watch_fetches(self, kind: type, fetch: str) -> None:
        hook = self._hook
        hook.watch_fetch(kind, fetch, tf.errors.OutOfRangeError, can_time=self._is_eager)
        hook.watch_fetch(kind, "get_next_as_optional", can_time=self._is_eager, defer=self._await)

    def _note_stage(self, stage: Any, *_: Any) -> None:
        """A stage's functions are traced just before it is made."""
        user_code.note_origin(stage)
        if not _in_a_stage():
            CALLS.put(stage, user_code.users_call())
            TOKENS.put(stage, list(self._unclaimed))
            self._unclaimed.clear()

    def _registering(self, original: Method) -> Method:
        def insert(*args: Any, **kwargs: Any) -> Any:
            token = original(*args, **kwargs)
            if self._hook.harmless(None, _in_a_stage):
                self._unclaimed.append(token)
            return token

        return insert

    def _recognise(self, dataset: Any) -> Found:
        if not self._is_eager(dataset):
            return None
        source = getattr(dataset, "_original_dataset", None)
        return self._hook.watched(dataset if source is None else source)

    def _is_eager(self, owner: Any, *_: Any) -> bool:
        """If not, this is only the tracing of a fetch, and the fetches will go unseen."""
        if tf.executing_eagerly():
            return True
        if not _in_a_stage():
            self._hook.not_observed(_IN_A_GRAPH, getattr(owner, "_dataset", owner))
        return False

    def _await(self, watched: Watched, asked: float, optional: Any) -> None:
        """Looking into it would cost two more ops. If it holds an item, the script takes it out."""
        watched.idle()
        self._pending.put(optional, (watched, asked))

    def _delivering(self, original: Method) -> Method:
        def get_value(optional: Any, *args: Any, **kwargs: Any) -> Any:
            item = original(optional, *args, **kwargs)
            if pending := self._pending.pop(optional):
                watched, asked = pending
                self._hook.harmless(watched, lambda: watched.deliver(asked, watched.count(item)))
            return item

        return get_value


def _release(iterator: Any) -> None:
    iterator._iterator_resource = None


def _release_if_stopped(iterators: Iterable[Any]) -> None:
    """After `--stop`. Any later, one whose thread is calling Python would wait for it forever."""
    for iterator in list(iterators):
        watched = this_session().by_iterator.get(iterator)
        if watched and watched.loop.ring.head[LAST_ITEM]:
            _release(iterator)


def _calling(original: Method) -> Method:
    def call(self: Any, token: str, *args: Any) -> Any:
        calls = TIMED.get(token)
        if calls is None:
            return original(self, token, *args)
        calls.count += 1
        calls.profiler.enter(calls.name)
        try:
            return original(self, token, *args)
        finally:
            calls.profiler.leave(items=1, records=1)

    return call


def _in_a_stage() -> bool:
    """Whether the function being traced is one that a pipeline calls, as in `map`."""
    return any(
        frame.f_globals.get("__name__") == "tensorflow.python.data.ops.structured_function"
        for frame in user_code.frames()
    )
