"""Keep a loader that has been read ahead at the loop's position, for whoever asks for that.

A checkpoint reads it from a method such as `state_dict`, or from a variable of the user's. Between
two reads, each of those gives what it would if only the loop's items had been read.
"""

from __future__ import annotations

import contextlib
import copy
import os
import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ..loaders.in_job import InJob
from ..patches import Method, Patches
from ..record_check import generators
from .draws import Draws
from .reach import MISSING, Reach, is_number, is_users_object, signature

T = TypeVar("T")

# By which the checkpoints of PyTorch, Hugging Face and Grain read a position, and set it.
_METHODS = {"state_dict": "load_state_dict", "get_state": "set_state"}


class _Mark(NamedTuple):
    """What reading one item has done."""

    # Each slot's place, with its values before and after.
    changes: list[tuple[int, Any, Any]]
    states: dict[_Holder, Any]
    # For each generator that it drew from, what takes that back.
    undraw: dict[int, Callable[[], object]]
    is_ahead: bool


class Position:
    def __init__(
        self, job: InJob, iterator: Any, shared: set[str], on_restore: Callable[[], object]
    ) -> None:
        """`shared` gets the names of the generators whose draws come in another order.

        `on_restore` is called before the script sets the iterator's position.
        """
        self._job, reach = job, Reach(job.roots(iterator))
        order = Reach(job.order_roots(iterator)) if job.is_indexed else reach
        slots = {(id(slot.space), slot.name): slot for slot in order.slots if slot.is_users}
        # The later ones are of a dataset that is read by index.
        self._ordering_slots = len(slots)
        slots |= {(id(slot.space), slot.name): slot for slot in reach.slots if slot.is_users}
        self._slots = list(slots.values()) if job.takes_turns else []
        self._marks: deque[_Mark] = deque()
        # By their places, the slots that hold an iterator or that reading has changed.
        self._iterators = {
            place for place, slot in enumerate(self._slots) if hasattr(type(slot.value), "__next__")
        }
        self._shown = {place: self._slots[place].value for place in self._iterators}
        self._latest = dict(self._shown)
        self._has_closed_a_file = False

        # Only an iterator whose state is in the user's variables starts again when those are set.
        self._follows_slots = is_users_object(iterator) or hasattr(iterator, "can_read_ahead")
        self._seeks = reach.seeks
        self._has_sources = bool(reach.sources())
        containers = reach.containers() if self._follows_slots else []
        self._containers = [(each, signature(each)) for each in containers]

        is_watched = job.takes_turns
        self._draws = Draws(reach.objects if is_watched else (), is_watched and not job.items_ahead)
        self._shared = shared
        self._drawn_ahead = Counter[int]()
        # The states of those that nothing but the loader has drawn from.
        self._left_at: dict[int, Any] = {}
        self._touched: set[int] = set()

        self._reader: int | None = None
        self._patches = Patches()
        self._holders = _holders(iterator, reach.objects)
        self.on_restore = on_restore
        for holder in self._holders:
            self._patch(holder)

    def read(self, fetch: Callable[[], T], is_ahead: bool) -> T:
        """Call `fetch` at the loader's own position. Unless `is_ahead`, its draws are in turn."""
        self._notice()
        self.catch_up()
        before = [slot.value for slot in self._slots]
        drawn, undraw = self._draws.watch(), self._draws.keep()
        self._reader = threading.get_ident()
        try:
            found = fetch()
            states = {
                each: state for each in self._holders if (state := each.read()) is not MISSING
            }
        finally:
            self._reader = None
            changes = self._changes(before)
            for place, shown in self._shown.items():
                self._latest[place] = self._slots[place].value
                self._move(place, self._latest[place], shown)
            for holder in self._holders:
                holder.leave()
        keys = drawn()
        self._marks.append(_Mark(changes, states, {key: undraw[key] for key in keys}, is_ahead))
        self._drawn_ahead.update(keys)
        self._left_at |= {key: self._draws.state(key) for key in keys - self._touched}
        return found

    def advance(self) -> None:
        """The loop has taken the oldest item."""
        self._notice()
        mark = self._marks.popleft()
        self._drawn_ahead.subtract(list(mark.undraw))
        for place, before, after in mark.changes:
            if place < len(self._slots) and self._move(place, before, after):
                self._shown[place] = after
        for holder in self._holders:
            holder.shown = mark.states.get(holder, MISSING)
            holder.leave()

    @property
    def items_ahead(self) -> int:
        return len(self._marks)

    def catch_up(self) -> None:
        """Give the variables the loader's own values. What the loop has set meanwhile stays."""
        for place, latest in self._latest.items():
            if not self._move(place, self._shown[place], latest):
                self._shown[place] = self._slots[place].value

    def was_moved(self, is_opening: bool = False) -> bool:
        """Whether the script has set the position, as by `reset`, so that the queue is void."""
        if not self._follows_slots:
            return False
        moved = {p for p, shown in self._shown.items() if not _same(self._slots[p].value, shown)}
        if is_opening or not moved or moved & self._iterators:
            return bool(moved) or (is_opening and self._seeks)
        # Else it may only have cleared a count, and the queue's items could not be made again.
        return not self._has_sources and all(signature(e) == then for e, then in self._containers)

    def rewind(self) -> bool:
        """The queue's items are dropped. Returns whether a `state_dict` is still to be answered."""
        self._notice()
        if self._has_closed_a_file:  # which the loop's position would still read
            self.catch_up()
        while self._marks:
            for key, undraw in self._marks.pop().undraw.items():
                if key not in self._touched:
                    undraw()
        self._slots, self._shown, self._latest, self._containers = [], {}, {}, []
        self._drawn_ahead.clear()
        return any(not holder.is_iterator and holder.get() for holder in self._holders)

    def let_go_of_the_loader(self) -> None:
        """Another iterator moves what the two have in common."""
        self._holders = [holder for holder in self._holders if holder.is_iterator]

    def release(self) -> None:
        self._holders = []
        self._patches.undo()

    def _move(self, place: int, old: Any, new: Any) -> bool:
        slot = self._slots[place]
        is_there = _same(slot.value, old)
        if is_there and new is not old:
            slot.set(new)
        return is_there

    def _changes(self, before: list[Any]) -> list[tuple[int, Any, Any]]:
        values = enumerate(zip(before, (slot.value for slot in self._slots)))
        changes = [(place, old, new) for place, (old, new) in values if not _same(old, new)]
        # A dataset that changes more than its counts keeps a cache, which has to stay whole.
        if any(place >= self._ordering_slots and not is_number(new) for place, _, new in changes):
            del self._slots[self._ordering_slots :]
            self._shown = {p: value for p, value in self._shown.items() if p < len(self._slots)}
            self._latest = {place: self._latest[place] for place in self._shown}
            changes = [each for each in changes if each[0] < len(self._slots)]
        for place, old, _ in changes:
            self._shown.setdefault(place, old)
            self._has_closed_a_file |= hasattr(type(old), "close")
        return changes

    def _notice(self) -> None:
        """What the script has done since the last read or item."""
        self._holders = [holder for holder in self._holders if holder.is_as_it_was_left()]
        if self._job.is_resting:  # a copy may be drawing, and that will be taken back
            return
        for key in (+self._drawn_ahead).keys() - self._touched:
            if self._draws.state(key) == self._left_at[key]:
                continue
            if any(mark.is_ahead and key in mark.undraw for mark in self._marks):
                self._touched.add(key)
                self._shared |= self._draws.names([key])
            else:  # the oldest item drew in its turn, as a sampler does for its seed
                del self._marks[0].undraw[key], self._drawn_ahead[key]

    def _patch(self, holder: _Holder) -> None:
        pid, kind = os.getpid(), type(holder.get())

        def is_asked(value: Any) -> bool:
            is_the_scripts = self._reader != threading.get_ident() and os.getpid() == pid
            return value is holder.get() and is_the_scripts and holder in self._holders

        def reading(original: Method) -> Method:
            def read(value: Any, *args: Any, **kwargs: Any) -> Any:
                is_known = holder.shown is not MISSING and not (args or kwargs)
                if is_known and is_asked(value) and holder.is_as_it_was_left():
                    return copy.deepcopy(holder.shown)
                return original(value, *args, **kwargs)

            return read

        def setting(original: Method) -> Method:
            def restore(value: Any, *args: Any, **kwargs: Any) -> Any:
                if is_asked(value):
                    self._holders.remove(holder)
                    if holder.is_iterator:
                        self.on_restore()
                return original(value, *args, **kwargs)

            return restore

        # Each holder has wrappers of its own, which `Patches` tells apart by their names.
        reading.__qualname__ += str(id(holder))
        setting.__qualname__ += str(id(holder))
        self._patches.wrap(kind, holder.method, reading)
        if hasattr(kind, _METHODS[holder.method]):
            self._patches.wrap(kind, _METHODS[holder.method], setting)


class _Holder:
    """An object that tells a position by one of its methods."""

    def __init__(self, value: Any, method: str, is_iterator: bool) -> None:
        self.get, self.method, self.is_iterator = weakref.ref(value), method, is_iterator
        self.shown = self.read()
        self.leave()

    def read(self) -> Any:
        with contextlib.suppress(Exception):  # then the job cannot call it either
            return copy.deepcopy(getattr(self.get(), self.method)())
        return MISSING

    def leave(self) -> None:
        self._attributes = {} if self.is_iterator else dict(getattr(self.get(), "__dict__", {}))

    def is_as_it_was_left(self) -> bool:
        """If the script has set an attribute, as by `set_epoch`, an earlier answer lacks that."""
        now = getattr(self.get(), "__dict__", {})
        return all(_same(now.get(name), value) for name, value in self._attributes.items())


def _holders(iterator: Any, objects: list[Any]) -> list[_Holder]:
    found = []
    for each in {id(each): each for each in (iterator, *objects)}.values():
        for name in _METHODS:
            with contextlib.suppress(TypeError):  # it takes no weak reference
                if hasattr(type(each), name) and (each is iterator or _may_be_a_loader(each)):
                    found.append(_Holder(each, name, each is iterator))
    return [holder for holder in found if holder.shown is not MISSING]


def _may_be_a_loader(value: Any) -> bool:
    """A model, an optimizer and a generator have such methods too, as has what holds a model."""
    parts = [value, *getattr(value, "__dict__", {}).values()]
    trains = any(hasattr(type(each), "zero_grad") for each in parts)
    is_other = hasattr(type(value), "step") or generators.is_one(value)
    # Asking a StatefulDataLoader that has no iterator would make one.
    return not (trains or is_other) and getattr(value, "_iterator", True) is not None


def _same(one: Any, other: Any) -> bool:
    return one is other or (
        type(one) is type(other) and type(one) in (int, float, str) and one == other
    )
