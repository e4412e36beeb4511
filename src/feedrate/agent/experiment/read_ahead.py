"""One pass of the script's loop over a loader, and the queue of its items that were read ahead.

The loop always gets the oldest item, or in its turn the error or the end that the loader gave.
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
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

from ..items.leaves import leaves
from ..items.sizes import rough_size_bytes
from ..loaders.framework import framework_of
from ..loaders.in_job import InJob, reference
from ..patches import Method
from ..record_check.fingerprints import fingerprints
from . import signals
from .position import Position
from .reach import Reach

# A tensor from a worker keeps a memory mapping, of which Linux allows a process 65,530.
MOST_ITEMS = 2000
# Of the descriptors that the process may open, and of /dev/shm. The job needs the rest.
MOST_SHARE = 0.5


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
    make_latest: Callable[[], object] = tuple
    # Where the loader may write over the item: a copy of it, and what its contents were.
    spare: tuple[Any, bytes] | None = None
    # Whether another item can be read after it.
    is_safe: bool = False


@dataclass
class Queues:
    """What one loader's passes have in common."""

    # Those with a queue are kept alive here, since the next pass may be owed its items.
    passes: set[Pass] = field(default_factory=set)
    # The random generators whose draws have come in another order.
    shared_generators: set[str] = field(default_factory=set)


class Pass:
    """It keeps neither its iterator nor the script's loader alive."""

    def __init__(self, job: InJob, iterator: Any, is_wrapped: bool, queues: Queues) -> None:
        """`is_wrapped` if the iterator is the hook's `Cursor` around the user's own."""
        self.job = job
        self.entries: deque[Entry] = deque()
        self.fetch: Fetch | None = None
        self.items = 0
        self.limit: str | None = None
        self.is_with_a_thread = False
        drop = _weakly(self._drop)
        self._iterator = weakref.ref(iterator, lambda _: drop())
        self._is_wrapped = is_wrapped
        self._queues = queues
        self._readers: set[int] = set()
        self._position: Position | None = None
        # While there is a queue: the user's iterator, and what that reads only once.
        self._users_iterator: Callable[[], Any] = lambda: None
        self._sources: list[Callable[[], Any]] = []
        self._earlier: Pass | None = None
        self._is_settled = True
        self._reuses_buffers = False
        self._overhead_seconds = 0.0
        if self.iterator is job.pipeline:
            job.hold_weakly()
        for earlier in list(queues.passes):
            self._follow(earlier)

    @property
    def iterator(self) -> Any:
        """The user's own. None once the script has dropped it."""
        iterator = self._iterator()
        return iterator.iterator if self._is_wrapped and iterator is not None else iterator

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
        if self._earlier or self._position:
            self._review()
        if self.entries:
            entry = self._oldest()
            if entry.error and (entry.fetch.name == fetch.name or not entry.is_end):
                try:
                    raise entry.error
                finally:  # or its traceback would keep the loader alive in a cycle
                    del entry
            if entry.fetch.name == fetch.name:
                return entry.item
            if not entry.is_end:
                return self.job.recast(entry.item, fetch.name)
        self.job.go_on()
        reader = threading.get_ident()
        self._readers.add(reader)
        try:
            return fetch.method(iterator, *args, **kwargs)
        finally:
            self._readers.discard(reader)

    def read(self, most_bytes: float = math.inf) -> bool:
        """Add an item to the queue, unless the pass has ended or `limit` says why not."""
        self._review()
        began = perf_counter()
        self.limit = None if self.has_ended else self._why_full(most_bytes)
        if self.has_ended or self.limit or not self.fetch or self._iterator() is None:
            return False

        def fetch() -> Entry:
            nonlocal began
            began -= perf_counter()
            entry = self.read_entry()
            began += perf_counter()
            return entry

        with signals.deferred():
            if self._position is None:
                shared, on_restore = self._queues.shared_generators, _weakly(self._clear)
                self._position = Position(self.job, self.iterator, shared, on_restore)
            self._keep()
            self.append(entry := self._position.read(fetch, is_ahead=bool(self.entries)))
        self._overhead_seconds += perf_counter() - began
        return not entry.is_end

    def hand_to_a_thread(self) -> None:
        """Which calls `read_entry` while the loop runs, so that no position can be shown."""
        self._review()
        self._keep()
        self._release_position()
        self.is_with_a_thread = True

    def take_back(self) -> None:
        self.is_with_a_thread = False
        if not self.entries:
            self._clear()

    def append(self, entry: Entry, is_checked: bool = True) -> None:
        """Unless it `is_checked`, it is known not to be written over."""
        self.entries.append(entry)
        self._queues.passes.add(self)
        self._is_settled = False
        with contextlib.suppress(Exception):  # the item is the job's, whatever else fails
            if is_checked and not (entry.error or entry.is_end):
                entry.size_bytes = rough_size_bytes(self.job.recast(entry.item, "")) or 0.0
                if not self.job.gives_fresh_items:
                    entry.spare = _copy(entry.item), _contents(entry.item)
                    entry.size_bytes *= 2
        entry.is_safe = not is_checked or self.job.gives_fresh_items or bool(entry.spare)

    def read_entry(self) -> Entry:
        assert self.fetch is not None
        self.job.go_on()
        entry, reader = Entry(self.fetch), threading.get_ident()
        self._readers.add(reader)
        try:
            if (iterator := self._iterator()) is None:  # the loop has broken off
                raise StopIteration
            entry.item = self.fetch.method(iterator)
        except BaseException as error:
            if signals.is_an_interruption(error):
                raise
            entry.error, entry.is_end = error, isinstance(error, self.fetch.ends_with)
            if entry.is_end:  # its frames would keep the iterator alive
                error.__traceback__ = error.__context__ = None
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

    def _keep(self) -> None:
        if self not in self._queues.passes:
            self._queues.passes.add(self)
            self._users_iterator = reference(self.iterator)
            self._sources = list(map(reference, self._sources_of(self.iterator)))

    def _sources_of(self, iterator: Any) -> list[Any]:
        return Reach(self.job.order_roots(iterator)).sources()

    def _reads_one_of(self, sources: list[Any]) -> bool:
        return not {id(each()) for each in self._sources}.isdisjoint(map(id, sources))

    def _release_position(self) -> None:
        if self._position:
            self._position.catch_up()
            self._position.release()
            self._position = None

    def _clear(self) -> None:
        """The queue is void, and its items are as if they had not been read."""
        self.entries.clear()
        if self._position:
            self._position.rewind()
        self._release_position()
        self._users_iterator, self._sources = lambda: None, []
        self._queues.passes.discard(self)

    def _drop(self) -> None:
        """The script has dropped the iterator, as by `break`."""
        with contextlib.suppress(Exception):
            is_kept = self.job.is_its_own_iterator or self.is_with_a_thread
            if is_kept or self not in self._queues.passes:
                return
            if not self._reads_one_of(self._sources_of(None)):
                self.entries.clear()
                self._sources = []
                if not (self._position and self._position.rewind()):
                    self._clear()

    def _follow(self, earlier: Pass) -> None:
        """Settle what becomes of the queue of a pass that has not come to its end."""
        is_same = earlier._users_iterator() is self.iterator
        if is_same and (self.job.restarts_in_place or self.job.why_no_queue(self.iterator)):
            earlier._clear()
        elif is_same:
            if earlier.steps_ahead and not (
                earlier._position and earlier._position.was_moved(True)
            ):
                self._inherit(earlier)
            earlier._clear()
        elif earlier.steps_ahead and earlier._reads_one_of(self._sources_of(self.iterator)):
            self._earlier = earlier
        elif earlier.iterator is None:
            earlier._clear()
        elif earlier._position:  # the script may read on from that iterator
            earlier._position.let_go_of_the_loader()

    def _inherit(self, earlier: Pass) -> None:
        self.entries, earlier.entries = earlier.entries, deque()
        self._position, earlier._position = earlier._position, None
        self._is_settled, self._reuses_buffers = False, earlier._reuses_buffers
        if self._position:
            self._position.on_restore = _weakly(self._clear)
        self._keep()

    def _review(self) -> None:
        """Before the queue is used, in case the script has changed what it is owed."""
        earlier, self._earlier = self._earlier, None
        if earlier and earlier.steps_ahead:
            self._take_over(earlier)
        if self._position and self._position.was_moved():
            self._clear()

    def _take_over(self, earlier: Pass) -> None:
        """A source that the first item has not made anew goes on where the queue had got to."""
        position = earlier._position
        first = position.read(self.read_entry, True) if position else self.read_entry()
        if earlier._reads_one_of(self._sources_of(self.iterator)):
            self._inherit(earlier)
            if self.entries[-1].is_end:
                self.entries.pop()
        earlier._release_position()
        if earlier.iterator is None or not earlier.entries:
            earlier._clear()
        self._keep()
        self.append(first)

    def _oldest(self) -> Entry:
        began, entry = perf_counter(), self.entries.popleft()
        if not self._is_settled:
            self._check(entry)
        if entry.spare and self._reuses_buffers:
            entry.item = entry.spare[0]
        entry.make_latest()
        with contextlib.suppress(Exception):  # the item is the job's, whatever else fails
            if self._position and self._position.items_ahead > len(self.entries):
                self._position.advance()
            if not (self.entries or self.is_with_a_thread):
                self._release_position()
                self._clear()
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
        if not last.is_safe:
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


def _weakly(method: Callable[[], None]) -> Callable[[], None]:
    found = weakref.WeakMethod(method)
    return lambda: alive() if (alive := found()) else None
