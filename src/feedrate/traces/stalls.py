"""The share of step time that a trace shows waiting for input."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Literal

from feedrate.model.trace import Consumer
from feedrate.traces.events import Events, Role, Row, Sorter

_NO_INPUT = (
    "The trace shows no DataLoader, tf.data iterator or queue being read, so input may have come "
    "from outside it."
)
_BETWEEN_FETCHES = (
    "No steps are marked, so each was taken to run from one fetch's end to the next's, and the "
    "first fetch as start-up."
)


@dataclass(frozen=True)
class _Scheme:
    """How one profiler shows steps and waits."""

    wait: Role
    step: Role
    # Where a wait has to be, to hold a step up.
    scope: Literal["thread", "process", "trace"]
    # Whether a step spans the whole loop. If not, a wait between two steps adds to their time.
    is_whole: bool
    basis: str
    unknown: str


_OWN = _Scheme(
    Role.OWN_WAIT,
    Role.OWN_STEP,
    "thread",
    False,
    "Steps and waits are as feedrate timed them.",
    "The trace has no steps, so its consumer only waited. Measure with --step-time.",
)
_PYTORCH = _Scheme(
    Role.LOADER_WAIT,
    Role.PROFILER_STEP,
    "thread",
    True,
    "Steps are the ProfilerStep events.",
    "No DataLoader was read inside a step on the step's own thread, or only once without steps.",
)
_SESSION = _Scheme(
    Role.OP_WAIT,
    Role.SESSION_START,
    "trace",
    True,
    "Steps are the session's runs, each from its first op to its last.",
    "No run of the session has both an input op and a length.",
)
_PROFILER = _Scheme(
    Role.OP_WAIT,
    Role.NUMBERED_STEP,
    "process",
    False,
    "Steps are the events that carry a step_num.",
    "The trace has too few steps or fetches. Profile several steps.",
)


class Stalls:
    """Watches the events go by, and keeps those that bear on the verdict."""

    def __init__(self, events: Events) -> None:
        roles = {kind.role for kind in events.kinds}
        is_session = any(kind.category == "Op" for kind in events.kinds)
        schemes = (_OWN, _PYTORCH, _SESSION if is_session else _PROFILER)
        self._scheme = next((each for each in schemes if each.wait in roles), None)
        self._has_steps = bool(self._scheme and self._scheme.step in roles)
        self._events = events
        self._kept = Sorter()

    def watch(self, rows: Iterable[Row]) -> Iterator[Row]:
        scheme = self._scheme
        if scheme is None:
            yield from rows
            return
        roles = [kind.role for kind in self._events.kinds]
        wanted = [scheme is _SESSION or role in (scheme.wait, scheme.step) for role in roles]
        for row in rows:
            process, thread, start_ns, minus_end_ns, kind = row
            # A fetch on one of tf.data's own threads fills a buffer, and holds up no step.
            if wanted[kind] and not self._events.thread_name(thread).startswith("tf_data"):
                group = {"thread": thread, "process": process, "trace": 0}[scheme.scope]
                self._kept.add((group, start_ns, minus_end_ns, int(roles[kind]), thread))
            yield row

    def consumers(self) -> tuple[list[Consumer], str]:
        """The loops that wait, worst first. With them what a step is, or else why there is none."""
        scheme = self._scheme
        if scheme is None:
            return [], _NO_INPUT
        is_marked = self._has_steps or scheme in (_OWN, _SESSION)
        found = []
        kept = self._kept.drain()
        marked = self._session_steps(kept) if scheme is _SESSION else kept
        for _, rows in groupby(marked, itemgetter(0)):
            tally = _Tally()
            for _, start_ns, minus_end_ns, role, thread in rows:
                if role == scheme.wait:
                    tally.add_wait(start_ns, -minus_end_ns, thread)
                else:
                    tally.add_step(start_ns, -minus_end_ns)
            steps, wait_ns, whole_ns = tally.of_steps(scheme) if is_marked else tally.of_fetches()
            if steps > 0 and whole_ns > 0:
                name = self._events.process_name(tally.thread)
                if scheme.scope == "thread":
                    name += f", {self._events.thread_name(tally.thread)}"
                share, seconds = wait_ns / whole_ns, whole_ns / 1e9
                found.append(Consumer(name=name, stall_share=share, steps=steps, seconds=seconds))
        found.sort(key=lambda consumer: -consumer.stall_share)
        return found, (scheme.basis if is_marked else _BETWEEN_FETCHES) if found else scheme.unknown

    def _session_steps(self, rows: Iterable[Row]) -> Iterator[Row]:
        """A run has no event of its own. It lasts until some device's graph starts again."""
        marked = Sorter()
        started: set[str] = set()
        run: tuple[int, int] | None = None
        for row in rows:
            _, start_ns, minus_end_ns, role, thread = row
            if role == Role.SESSION_START:
                device = self._events.threads[thread][0]
                if run and device in started:
                    marked.add((0, *run, int(Role.SESSION_START), 0))
                    run, started = None, set()
                started.add(device)
            elif role == Role.OP_WAIT:
                marked.add(row)
            run = (run[0], min(run[1], minus_end_ns)) if run else (start_ns, minus_end_ns)
        if run:
            marked.add((0, *run, int(Role.SESSION_START), 0))
        return marked.drain()


class _Union:
    """The time that intervals cover, and how many are not inside another. Given by their start."""

    def __init__(self) -> None:
        self.ns = self.count = 0
        self.end_ns: float = -math.inf

    def add(self, start_ns: int, end_ns: int) -> None:
        self.count += start_ns >= self.end_ns
        if end_ns > self.end_ns:
            self.ns += int(end_ns - max(start_ns, self.end_ns))
            self.end_ns = end_ns


class _Tally:
    def __init__(self) -> None:
        self.thread = 0
        self._waits, self._steps, self._either = _Union(), _Union(), _Union()
        self._first_wait_ns = self._first_wait_end_ns = 0
        self._has_wait_in_step = False
        # As they stood when the latest step began or held a wait: later waits feed no step.
        self._fed = (0, 0)

    def add_wait(self, start_ns: int, end_ns: int, thread: int) -> None:
        self.thread = thread
        self._waits.add(start_ns, end_ns)
        self._either.add(start_ns, end_ns)
        if self._waits.count == 1:
            self._first_wait_ns, self._first_wait_end_ns = self._waits.ns, int(self._waits.end_ns)
        if start_ns < self._steps.end_ns:
            self._has_wait_in_step = True
            self._fed = self._waits.ns, self._either.ns

    def add_step(self, start_ns: int, end_ns: int) -> None:
        self._steps.add(start_ns, end_ns)
        self._either.add(start_ns, end_ns)
        self._has_wait_in_step |= start_ns < self._waits.end_ns
        self._fed = self._waits.ns, self._either.ns

    def of_steps(self, scheme: _Scheme) -> tuple[int, int, int]:
        """The steps, the time waiting and the whole time. No steps, if no wait was seen in them."""
        if scheme.is_whole:
            inside_ns = self._waits.ns + self._steps.ns - self._either.ns
            return self._steps.count * self._has_wait_in_step, inside_ns, self._steps.ns
        return self._steps.count * bool(self._fed[0]), *self._fed

    def of_fetches(self) -> tuple[int, int, int]:
        whole_ns = int(self._waits.end_ns) - self._first_wait_end_ns
        return self._waits.count - 1, self._waits.ns - self._first_wait_ns, whole_ns
