"""A trace's timed events, gathered in any order and number, and handed back by thread and time.

Each has a role, which says what it means for the input verdict.
"""

import enum
import heapq
import marshal
import re
import tempfile
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import IO, NamedTuple, TypeAlias

from feedrate.agent import spans
from feedrate.agent.errors import UsageError

# The readers' category for an event with a `step_num`, which is how TensorFlow and JAX mark steps.
NUMBERED_STEP = "numbered step"
# Ops that block until a queue or a tf.data iterator delivers.
_INPUT_OP = re.compile(
    r"(?:.*:)?(?:Queue(?:Dequeue|DequeueMany|DequeueUpTo)(?:V2)?"
    r"|IteratorGetNext(?:Sync|AsOptional)?(?:Op::DoCompute)?)"
)
# PyTorch repeats each annotation on the GPU's streams, around the kernels that it launched.
_WRAPPER_CATEGORIES = ("Trace", "gpu_user_annotation")
# PyTorch's categories for a device's work. They had capitals at first.
_KERNEL_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset")

# A session's graph starts with this node on each device.
SESSION_START = "_SOURCE"

Row: TypeAlias = tuple[int, ...]

# A row takes about 150 bytes in memory and 40 on the disk.
RUN_ROWS = 300_000
_BLOCK_ROWS = 1000

# Some tracers put a serial number in every name. Counted as characters, with each name's upkeep.
NAMES_BYTES = 100_000_000
_UPKEEP_BYTES = 700
_OTHER_NAMES = "(other names)"


class Role(enum.IntEnum):
    WORK = enum.auto()
    KERNEL = enum.auto()
    WRAPPER = enum.auto()
    OWN_STEP = enum.auto()
    OWN_WAIT = enum.auto()
    PROFILER_STEP = enum.auto()
    LOADER_WAIT = enum.auto()
    NUMBERED_STEP = enum.auto()
    SESSION_START = enum.auto()
    OP_WAIT = enum.auto()


# These only mark out time, so they are not ranked as operations.
MARKERS = frozenset([Role.WRAPPER, Role.OWN_STEP, Role.PROFILER_STEP, Role.NUMBERED_STEP])


def role_of(name: str, category: str, is_own: bool) -> Role:
    """By the names that each profiler uses."""
    if is_own and category in (spans.WAIT, spans.STEP):
        return Role.OWN_WAIT if category == spans.WAIT else Role.OWN_STEP
    if category in _WRAPPER_CATEGORIES or name.startswith("PyTorch Profiler ("):
        return Role.WRAPPER
    if category in _KERNEL_CATEGORIES:
        return Role.KERNEL
    if name.startswith("ProfilerStep#"):
        return Role.PROFILER_STEP
    if category == NUMBERED_STEP:
        return Role.NUMBERED_STEP
    if name.startswith("enumerate(DataLoader)#"):
        return Role.LOADER_WAIT
    if name == SESSION_START:
        return Role.SESSION_START
    return Role.OP_WAIT if _INPUT_OP.fullmatch(name) else Role.WORK


class Sorter:
    """Sorts more rows than fit in memory, by merging runs kept in a nameless temporary file."""

    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._file: IO[bytes] | None = None
        self._runs: list[list[tuple[int, int]]] = []

    def add(self, row: Row) -> None:
        self._rows.append(row)
        if len(self._rows) >= RUN_ROWS:
            self._spill()

    def drain(self) -> Iterator[Row]:
        rows, self._rows = self._rows, []
        try:
            rows.sort()
            yield from heapq.merge(rows, *map(self._read, self._runs))
        finally:
            self.close()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _spill(self) -> None:
        self._rows.sort()
        blocks = []
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            for first in range(0, len(self._rows), _BLOCK_ROWS):
                block = marshal.dumps(self._rows[first : first + _BLOCK_ROWS], 2)
                blocks.append((self._file.tell(), self._file.write(block)))
            self._file.flush()
        except OSError as error:
            raise UsageError(
                f"Cannot sort the trace's events in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room."
            ) from error
        self._runs.append(blocks)
        self._rows = []

    def _read(self, blocks: list[tuple[int, int]]) -> Iterator[Row]:
        assert self._file is not None
        for offset, size in blocks:
            self._file.seek(offset)
            yield from marshal.loads(self._file.read(size))


class Kind(NamedTuple):
    name: str
    category: str
    role: Role


class Events:
    """Names, processes and threads are kept once each, and rows refer to them by number."""

    def __init__(self) -> None:
        self.count = 0
        self.dropped = 0
        self.is_cut = False
        # Whether the profiler found an accelerator, even if it recorded nothing on it.
        self.lists_devices = False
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
        self._has_pooled = False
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
        elif self._names_bytes > NAMES_BYTES and role in (Role.WORK, Role.KERNEL):
            name, category = _OTHER_NAMES, category if role is Role.KERNEL else ""
            if not self._has_pooled:
                self._has_pooled = True
                self.notes.append(
                    f"Names after the first {len(self.kinds):,} are counted as {_OTHER_NAMES}."
                )
        if (name, category) not in self._kinds:
            self._kinds[name, category] = len(self.kinds)
            self.kinds.append(Kind(name, category, role))
            self._names_bytes += len(name) + len(category) + _UPKEEP_BYTES
        return self._kinds[name, category]
