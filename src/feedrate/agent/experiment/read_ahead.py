"""One pass of the script's loop over a loader, and the queue of its items that were read ahead.

The loop always gets the oldest item, or in its turn the error or the end that the loader gave. For
as long as the loader is ahead, it tells whoever asks for its position the one that the loop is at.
"""

from __future__ import annotations

import contextlib
import copy
import math
import os
import resource
import shutil
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

from ..items.leaves import leaves
from ..items.sizes import rough_size_bytes
from ..loaders.framework import framework_of
from ..loaders.in_job import InJob
from ..patches import Method, Patches
from ..record_check import generators
from ..record_check.fingerprints import fingerprints
from .forks import is_from_a_signal
from .reach import Reach, is_users_object

# A tensor from a worker keeps a memory mapping, of which Linux allows a process 65,530.
MOST_ITEMS = 2000
# Of the descriptors that the process may open, and of /dev/shm. The job needs the rest.
MOST_SHARE = 0.5
# By which the checkpoints of PyTorch, Hugging Face and Grain read a position, and set it.
_POSITIONS = {"state_dict": "load_state_dict", "get_state": "set_state"}


class Fetch(NamedTuple):
    """A method by which the loop asks an iterator for an item."""

    name: str
    method: Method
    ends_with: type[BaseException]


@dataclass
class Entry:
    fetch: Fetch
    item: Any = None
    error: BaseException | None = None
    is_end: bool = False
    size_bytes: float = 0.0
    position: list[Any] | None = None
    make_latest: Callable[[], object] = tuple
    # Where the loader may write over the item: a copy of it, and what its contents were.
    spare: tuple[Any, bytes] | None = None


class Pass:
    """It keeps neither its iterator nor the script's loader alive."""

    def __init__(self, job: InJob, iterator: Any, is_wrapped: bool) -> None:
        """`is_wrapped` if the iterator is the hook's `Cursor` around the user's own."""
        self.job = job
        self.entries: deque[Entry] = deque()
        self.fetch: Fetch | None = None
        self.items = 0
        self.limit: str | None = None
        self._iterator = weakref.ref(iterator)
        self._is_wrapped = is_wrapped
        self._readers: set[int] = set()
        self._position: _Position | None = None
        # The user's own iterator, while a later pass may go on with it.
        self._unfinished: Any = None
        self._earlier: Pass | None = None
        self._is_settled = True
        self._reuses_buffers = False
        self._overhead_seconds = 0.0

    @property
    def iterator(self) -> Any:
        """The user's own. None once the script has dropped it."""
        iterator = self._iterator()
        return iterator.iterator if self._is_wrapped and iterator else iterator

    @property
    def is_reading(self) -> bool:
        """An iterator's method may call its base class's, which is wrapped too."""
        return bool(self._readers) and threading.get_ident() in self._readers

    @property
    def steps_ahead(self) -> int:
        return len(self.entries) - self.has_ended

    @property
    def has_ended(self) -> bool:
        """Whether the queue reaches to the end, or to an error."""
        return bool(self.entries and (self.entries[-1].is_end or self.entries[-1].error))

    def take(self, iterator: Any, fetch: Fetch, *args: Any, **kwargs: Any) -> Any:
        """The loop's next item."""
        self.fetch = fetch
        self.items += 1
        if self._earlier:
            self._take_over()
        if self._position and self._position.was_moved():
            self.clear()
        if self.entries:
            entry = self._oldest()
            if entry.error and (entry.fetch.name == fetch.name or not entry.is_end):
                raise entry.error
            if entry.fetch.name == fetch.name:
                return entry.item
            if not entry.is_end:
                return self.job.recast(entry.item, fetch.name)
        reader = threading.get_ident()
        self._readers.add(reader)
        try:
            return fetch.method(iterator, *args, **kwargs)
        finally:
            self._readers.discard(reader)

    def read(self, most_bytes: float = math.inf) -> bool:
        """Add an item to the queue, unless the pass has ended or `limit` says why not."""
        began = perf_counter()
        self.limit = None if self.has_ended else self._why_full(most_bytes)
        if self.has_ended or self.limit or not (self.fetch and self._iterator()):
            return False
        self._position = position = self._position or _Position(self)
        self._unfinished = self.iterator if self._is_wrapped else None
        with position.at_the_loaders():
            began -= perf_counter()
            self.entries.append(entry := self.read_entry())
            began += perf_counter()
            entry.position = position.read()
        self._is_settled = False
        with contextlib.suppress(Exception):  # the item is the job's, whatever else fails
            if not (entry.error or entry.is_end):
                entry.size_bytes = rough_size_bytes(self.job.recast(entry.item, "")) or 0.0
            if not (entry.error or self.job.gives_fresh_items):
                entry.spare = _copy(entry.item), _contents(entry.item)
                entry.size_bytes *= 2
        self._overhead_seconds += perf_counter() - began
        return not entry.is_end

    def read_entry(self) -> Entry:
        assert self.fetch is not None
        entry, reader = Entry(self.fetch), threading.get_ident()
        self._readers.add(reader)
        try:
            entry.item = self.fetch.method(self._iterator())
        except Exception as error:
            if is_from_a_signal(error):
                raise
            entry.error, entry.is_end = error, isinstance(error, self.fetch.ends_with)
            return entry
        finally:
            self._readers.discard(reader)
        with contextlib.suppress(Exception):
            entry.make_latest = self.job.note_fetch()
            entry.is_end = self.job.is_end(entry.item)
        return entry

    def take_overhead_seconds(self) -> float:
        """What keeping the queue has cost since the last call."""
        seconds, self._overhead_seconds = self._overhead_seconds, 0.0
        return seconds

    def settle(self) -> None:
        """Look for items that have been written over, so that no timed step has to."""
        for entry in self.entries:
            self._check(entry)
        self._is_settled = True

    def rewrite(self, function: Callable[[Any], Any] | None) -> None:
        """Put each item in another form that has the same values."""
        for entry in self.entries:
            if function and not (entry.error or self._reuses_buffers):
                entry.item = function(entry.item)

    def clear(self) -> None:
        self.entries.clear()
        self._unfinished = None
        if self._position:
            self._position.release()
            self._position = None

    def follow(self, earlier: Pass) -> bool:
        """Whether this pass may be owed the queue of one that the script has broken off."""
        if earlier._unfinished is not None and earlier._unfinished is self.iterator:
            self.entries, earlier.entries = earlier.entries, deque()
            self._position, earlier._position = earlier._position, None
            self._unfinished, self._is_settled = self.iterator, False
            if self._position:
                self._position.own = weakref.proxy(self)
            return True
        reach = Reach(self.job.roots(None))
        if self.job.takes_turns and (reach.iterators() or reach.stream(self.job.is_indexed)):
            self._earlier = earlier
        # An iterator that the script still has may be read on. Workers that persist start anew.
        else:
            kept = [] if earlier.iterator is self.iterator else list(earlier.entries)
            earlier.clear()
            earlier.entries.extend(kept)
        return self._earlier is not None

    def _take_over(self) -> None:
        """A source that the new pass has not made anew goes on where the queue had got to."""
        earlier, self._earlier = self._earlier, None
        assert earlier is not None
        before = Reach(self.job.roots(None))
        iterators, is_stream = before.iterators(), before.stream(self.job.is_indexed)
        if earlier._position:
            earlier._position.catch_up()
        earlier.settle()
        owed = [entry for entry in earlier.entries if not entry.is_end]
        earlier.clear()
        first = self.read_entry()
        still_there = {id(each) for each in Reach(self.job.roots(None)).iterators()}
        if is_stream or all(id(each) in still_there for each in iterators):
            self.entries.extend(owed)
            self._is_settled, self._reuses_buffers = False, earlier._reuses_buffers
        self.entries.append(first)

    def _oldest(self) -> Entry:
        began, entry = perf_counter(), self.entries.popleft()
        if not self._is_settled:
            self._check(entry)
        if entry.spare and self._reuses_buffers:
            entry.item = entry.spare[0]
        entry.make_latest()
        if self._position and entry.position is not None:
            self._position.show(entry.position)
        if not self.entries:
            self.clear()
        self._overhead_seconds += perf_counter() - began
        return entry

    def _check(self, entry: Entry) -> None:
        """Once any item has been written over, the copies take the place of all."""
        if entry.spare and not self._reuses_buffers:
            try:
                self._reuses_buffers = _contents(entry.item) != entry.spare[1]
            except Exception:
                self._reuses_buffers = True

    def _why_full(self, most_bytes: float) -> str | None:
        if reason := self.job.why_no_queue(self.iterator):
            return reason
        if not self.entries:
            return None
        last = self.entries[-1]
        if not (self.job.gives_fresh_items or last.spare):
            return "its items cannot be copied, and the next may be written over them"
        if math.isinf(most_bytes):  # one joins the queue as another leaves
            return None
        if len(self.entries) >= MOST_ITEMS:
            return f"the queue holds {MOST_ITEMS:,} items at most"
        most_bytes = min(most_bytes, _device_room_bytes(self.job.recast(last.item, "")))
        if sum(entry.size_bytes for entry in self.entries) + last.size_bytes > most_bytes:
            return "the queue would take too much memory"
        return _why_no_room()


def _why_no_room() -> str | None:
    most_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < most_files < len(os.listdir("/dev/fd")) / MOST_SHARE:
        return "the queue would need too many open files (see ulimit -n)"
    with contextlib.suppress(OSError):
        shared = shutil.disk_usage("/dev/shm")
        if shared.used > MOST_SHARE * shared.total:
            return "the queue would fill /dev/shm"
    return None


def _device_room_bytes(item: Any) -> float:
    owned = ((framework_of(leaf), leaf) for leaf in leaves(item))
    return min((owner.room_bytes(leaf) for owner, leaf in owned if owner), default=math.inf)


def _copy(item: Any) -> Any:
    """A deep copy of a slice of a tensor would be one of all of its storage."""
    clones = {id(leaf): leaf.clone() for leaf in leaves(item) if hasattr(type(leaf), "clone")}
    return copy.deepcopy(item, clones)


def _contents(item: Any) -> bytes:
    return fingerprints(item, 1).rows


class _Position:
    """How far a loader says that it is: by its `state_dict`, or in a number of the user's."""

    def __init__(self, own: Pass) -> None:
        iterator = own.iterator
        reach = Reach(own.job.roots(iterator))
        self.own = weakref.proxy(own)
        # Only an iterator whose whole state is in its attributes starts again when those are set.
        self._follows_numbers = is_users_object(iterator) or hasattr(iterator, "can_read_ahead")
        self._methods = _position_methods([iterator, *reach.objects])
        numbers = (slot for slot in reach.slots if slot.is_users_number)
        self._slots = list(numbers) if own.job.takes_turns else []
        self._is_loaders = True
        self._shown = self._latest = self.read()
        self._is_loaders = False
        self._patches = Patches()
        for kind, name in {(type(holder()), name) for holder, name in self._methods}:
            self._patch(kind, name)

    def read(self) -> list[Any]:
        states = [copy.deepcopy(getattr(holder(), name)()) for holder, name in self._methods]
        self._latest = [*(slot.value for slot in self._slots), *states]
        return self._latest

    def show(self, position: list[Any]) -> None:
        self._set(self._shown, position)
        self._shown = position

    @contextlib.contextmanager
    def at_the_loaders(self) -> Iterator[None]:
        self._set(self._shown, self._latest)
        self._is_loaders = True
        try:
            yield
        finally:
            self._is_loaders = False
            self._set(self._latest, self._shown)

    def catch_up(self) -> None:
        self.show(self._latest)

    def was_moved(self) -> bool:
        """Whether the loop has set one of the numbers that the loader counts in, as by `reset`."""
        return self._follows_numbers and any(
            shown != latest and slot.value != shown
            for slot, shown, latest in zip(self._slots, self._shown, self._latest)
        )

    def release(self) -> None:
        self._patches.undo()

    def _set(self, old: list[Any], new: list[Any]) -> None:
        """What the loop has set meanwhile stays."""
        for slot, before, after in zip(self._slots, old, new):
            if before != after and slot.value == before:
                slot.space[slot.name] = after

    def _patch(self, kind: type, name: str) -> None:
        pid = os.getpid()

        def place_of(value: Any) -> int | None:
            if self._is_loaders or os.getpid() != pid:
                return None
            held = enumerate(self._methods, len(self._slots))
            return next((i for i, (holder, own) in held if holder() is value and own == name), None)

        def reading(original: Method) -> Method:
            def read(value: Any, *args: Any, **kwargs: Any) -> Any:
                if (place := place_of(value)) is None or args or kwargs:
                    return original(value, *args, **kwargs)
                return copy.deepcopy(self._shown[place])

            return read

        def setting(original: Method) -> Method:
            def restore(value: Any, *args: Any, **kwargs: Any) -> Any:
                if place_of(value) is not None and value is self.own.iterator:
                    self.own.clear()
                return original(value, *args, **kwargs)

            return restore

        # Each position has wrappers of its own, which `Patches` tells apart by their names.
        reading.__qualname__ += str(id(self))
        setting.__qualname__ += str(id(self))
        self._patches.wrap(kind, name, reading)
        if hasattr(kind, _POSITIONS[name]):
            self._patches.wrap(kind, _POSITIONS[name], setting)


def _position_methods(objects: list[Any]) -> list[tuple[Callable[[], Any], str]]:
    """A model, an optimizer and a random generator have such methods too, and are no loaders."""
    found = {}
    for each in objects:
        kind = type(each)
        is_other = hasattr(kind, "parameters") or hasattr(kind, "step") or generators.is_one(each)
        for name in () if is_other else _POSITIONS:
            with contextlib.suppress(Exception):  # then the job cannot call it either
                getattr(kind, name)(each)
                found[id(each), name] = weakref.ref(each), name
    return list(found.values())
