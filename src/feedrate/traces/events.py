"""A trace's timed events, gathered in any order and handed back by thread and time."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from feedrate.traces.roles import MARKERS, Role, role_of
from feedrate.traces.sorting import Row, Sorter

# Some tracers put a serial number in every name. Counted as characters, with each name's upkeep.
NAMES_BYTES = 100_000_000
_UPKEEP_BYTES = 700
_OTHER_NAMES = "(other names)"


class Kind(NamedTuple):
    name: str
    category: str
    role: Role


class Events:
    """Names, processes and threads are kept once each, and rows refer to them by number."""

    def __init__(self) -> None:
        self.count = 0
        self.dropped = 0
        self.notes: list[str] = []
        # Whether feedrate wrote the trace, and so gave its categories their meaning.
        self.is_own = False
        self.kinds: list[Kind] = []
        # By the file's own ids, as text, since one file may give the same id as 7 and as "7".
        self.process_names: dict[str, str] = {}
        self.thread_names: dict[tuple[str, str], str] = {}
        self.threads: list[tuple[str, str]] = []
        self._processes: dict[str, int] = {}
        self._places: dict[tuple[object, object], tuple[int, int]] = {}
        self._kinds: dict[tuple[str, str], int] = {}
        self._names_bytes = 0
        self._spans = Sorter()
        self._edges = Sorter()
        self._edge_count = 0

    def add(
        self, pid: object, tid: object, name: str, category: str, start_ns: int, end_ns: int
    ) -> None:
        process, thread = self._places.get((pid, tid)) or self._place(pid, tid)
        kind = self._kinds.get((name, category))
        if kind is None:
            kind = self._kind(name, category)
        self._spans.add((process, thread, start_ns, -end_ns, kind))
        self.count += 1

    def add_edge(self, pid: object, tid: object, name: str | None, category: str, ns: int) -> None:
        """The beginning of a span, or without a name the end of the innermost open one."""
        kind = -1 if name is None else self._kind(name, category)
        self._edge_count += 1
        self._edges.add((*self._place(pid, tid), ns, self._edge_count, kind))

    def pair_edges(self) -> None:
        pairs = 0
        for place, edges in groupby(self._edges.drain(), itemgetter(0, 1)):
            begun = []
            for _, _, ns, _, kind in edges:
                if kind >= 0:
                    begun.append((ns, kind))
                elif begun:
                    start_ns, kind = begun.pop()
                    self._spans.add((*place, start_ns, -ns, kind))
                    pairs += 1
        self.count += pairs
        if alone := self._edge_count - 2 * pairs:
            self.dropped += alone
            self.notes.append(f"Begin or end events dropped for want of a partner: {alone:,}.")

    def drain(self) -> Iterator[Row]:
        """(process, thread, start_ns, -end_ns, kind), each span before those inside it."""
        return self._spans.drain()

    def close(self) -> None:
        self._spans.close()
        self._edges.close()

    def process_name(self, thread: int) -> str:
        pid = self.threads[thread][0]
        return self.process_names.get(pid) or f"process {pid}"

    def thread_name(self, thread: int) -> str:
        tid = self.threads[thread][1]
        return self.thread_names.get(self.threads[thread]) or (
            f"thread {tid}" if tid.lstrip("-").isdigit() else tid
        )

    def _place(self, pid: object, tid: object) -> tuple[int, int]:
        ids = str(pid), str(tid)
        if ids not in self._places:
            process = self._processes.setdefault(ids[0], len(self._processes))
            self._places[ids] = process, len(self.threads)
            self.threads.append(ids)
        self._places[pid, tid] = self._places[ids]
        return self._places[ids]

    def _kind(self, name: str, category: str) -> int:
        if (name, category) in self._kinds:
            return self._kinds[name, category]
        role = role_of(name, category, self.is_own)
        if role in MARKERS:
            name, category = "", role.name
        elif self._names_bytes > NAMES_BYTES and role is Role.WORK:
            name, category = _OTHER_NAMES, ""
            if (name, category) not in self._kinds:
                self.notes.append(
                    f"Names after the first {len(self.kinds):,} are counted as {_OTHER_NAMES}."
                )
        if (name, category) not in self._kinds:
            self._kinds[name, category] = len(self.kinds)
            self.kinds.append(Kind(name, category, role))
            self._names_bytes += len(name) + len(category) + _UPKEEP_BYTES
        return self._kinds[name, category]
