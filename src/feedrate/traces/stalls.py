"""The share of step time that a trace shows lost to input."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import Literal, NamedTuple

from feedrate.model.trace import Consumer
from feedrate.traces.devices import Devices, Loop, Overlap, Use, Window
from feedrate.traces.events import Events, Role, Row, Sorter

_NO_INPUT = (
    "The trace shows no DataLoader, tf.data iterator or queue being read, so input may have come "
    "from outside it."
)
_BETWEEN_FETCHES = (
    "No steps are marked, so each was taken to run from one fetch's end to the next's, and the "
    "first fetch as start-up."
)
# Why a share is only an upper bound.
_NO_KERNELS = (
    "an accelerator may go on working while the host waits, and the trace has no kernels to show "
    "it. Profile the device too"
)
_NO_STEP_WITH_KERNELS = (
    "no whole step lies among the trace's kernels, so the device may have worked while the host "
    "waited. Profile more steps"
)
_SEVERAL_LOOPS = (
    "several loops share the trace's devices, which may have worked while a loop waited. Read "
    "each rank's own trace"
)
_SKEW = (
    "the kernels do not fit the calls that launched them, so some are missing or the device's "
    "clock is off. The device may have worked while the host waited"
)
_DAMAGE = "events are missing from the file, and kernels may be among them"
_DOUBT = (
    "for a part of it the device ran collectives, which may only be waiting for another rank, or "
    "work that the loader itself may have launched"
)
# A doubt of less than one point of the share is not worth a caveat.
_NEGLIGIBLE_SHARE = 0.01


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


class _Found(NamedTuple):
    host: int
    # By the host's waits: in all of its steps, and in those that the devices' window covers.
    whole: Consumer
    covered: Consumer | None
    loop: Loop


class Stalls:
    """Watches the events go by, and keeps those that bear on the verdict."""

    def __init__(self, events: Events) -> None:
        roles = {kind.role for kind in events.kinds}
        is_session = any(kind.category == "Op" for kind in events.kinds)
        schemes = (_OWN, _PYTORCH, _SESSION if is_session else _PROFILER)
        self._scheme = next((each for each in schemes if each.wait in roles), None)
        has_steps = bool(self._scheme and self._scheme.step in roles)
        self._is_marked = has_steps or self._scheme in (_OWN, _SESSION)
        self._events = events
        self._devices = Devices(events)
        self._kept = Sorter()

    def watch(self, rows: Iterable[Row]) -> Iterator[Row]:
        scheme = self._scheme
        if scheme is None:
            yield from rows
            return
        roles = [kind.role for kind in self._events.kinds]
        wanted = [scheme is _SESSION or role in (scheme.wait, scheme.step) for role in roles]
        if self._devices.are_present and scheme in (_PYTORCH, _PROFILER):
            rows = self._devices.watch(rows, scheme.wait)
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
        kept = self._kept.drain()
        marked = self._session_steps(kept) if scheme is _SESSION else kept
        tallied = (self._tally(scheme, *each) for each in groupby(marked, itemgetter(0)))
        found = [each for each in tallied if each]
        loops = Counter(each.host for each in found)
        overlaps = self._devices.overlaps({each.host: each.loop for each in found if each.covered})
        consumers = [
            self._beside_devices(each, loops[each.host], overlaps.get(each.host)) for each in found
        ]
        consumers.sort(key=lambda consumer: -consumer.stall_share)
        basis = scheme.basis if self._is_marked else _BETWEEN_FETCHES
        return consumers, basis if consumers else scheme.unknown

    def _tally(self, scheme: _Scheme, group: int, rows: Iterable[Row]) -> _Found | None:
        whole, covered = _Tally(), _Tally()
        cover, host = None, None
        for _, start_ns, minus_end_ns, role, thread in rows:
            end_ns, is_wait = -minus_end_ns, role == scheme.wait
            if host is None:
                host = self._devices.host(thread)
                window = self._devices.windows.get(host)
                cover = window and _Cover(window, start_ns, self._is_marked)
            whole.add(start_ns, end_ns, is_wait, thread)
            if cover and cover.admits(start_ns, end_ns, is_wait):
                covered.add(start_ns, end_ns, is_wait, thread)
                self._devices.add(
                    thread, start_ns, end_ns, Use.WAIT if is_wait else Use.STEP, group
                )
        if host is None or not (consumer := self._consumer(scheme, whole)):
            return None
        span = covered.counted_span(self._is_marked)
        loop = Loop(group, *span, is_only_in_steps=scheme.is_whole and self._is_marked)
        return _Found(host, consumer, self._consumer(scheme, covered), loop)

    def _consumer(self, scheme: _Scheme, tally: "_Tally") -> Consumer | None:
        steps, wait_ns, whole_ns = tally.of_steps(scheme) if self._is_marked else tally.of_fetches()
        if steps <= 0 or whole_ns <= 0:
            return None
        name = self._events.process_name(tally.thread)
        if scheme.scope == "thread":
            name += f", {self._events.thread_name(tally.thread)}"
        share, seconds = wait_ns / whole_ns, whole_ns / 1e9
        return Consumer(name=name, stall_share=share, steps=steps, seconds=seconds)

    def _beside_devices(self, found: _Found, loops: int, overlap: Overlap | None) -> Consumer:
        """Takes out the waiting that a device worked through, or says why that cannot be done."""
        devices, covered = self._devices, found.covered
        if not devices.are_present:
            return found.whole
        if found.host not in devices.windows:
            return replace(found.whole, upper_bound=_NO_KERNELS)
        if loops > 1:
            return replace(found.whole, upper_bound=_SEVERAL_LOOPS)
        if covered is None or overlap is None:
            return replace(found.whole, upper_bound=_NO_STEP_WITH_KERNELS)
        whole_ns = round(covered.seconds * 1e9)
        # A skew moves each step's work that far into its wait, or out of it.
        if devices.skew_ns(found.host) * covered.steps > _NEGLIGIBLE_SHARE * whole_ns:
            return replace(found.whole, upper_bound=_SKEW)
        wait_ns = round(covered.stall_share * whole_ns)
        most, least = ((wait_ns - ns) / whole_ns for ns in overlap)
        idle = replace(covered, stall_share=most, host_wait_share=covered.stall_share)
        if self._events.dropped or self._events.is_cut:
            return replace(idle, upper_bound=_DAMAGE)
        if most - least > _NEGLIGIBLE_SHARE:
            return replace(idle, upper_bound=_DOUBT, least_stall_share=least)
        return idle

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


class _Cover:
    """Admits the whole steps, with their waits, for which the trace has the devices' work.

    Work that was launched before the profile began is not in it, so until its first kernel a device
    only seems idle. So it does after its last, if the profiler's buffers filled up.
    """

    def __init__(self, window: Window, first_start_ns: int, is_marked: bool) -> None:
        self._window, self._is_marked = window, is_marked
        self._from_ns = -math.inf if first_start_ns >= window.first_ns else math.inf
        self._step_end_ns = -math.inf

    def admits(self, start_ns: int, end_ns: int, is_wait: bool) -> bool:
        """Asked of each wait and step by its start."""
        window = self._window
        if not self._is_marked:
            return end_ns >= window.first_ns and start_ns <= window.last_ns
        if start_ns < self._from_ns:
            if self._from_ns == math.inf and not is_wait and end_ns > window.first_ns:
                self._from_ns = end_ns
            return False
        if is_wait:
            return start_ns < max(window.last_ns, self._step_end_ns)
        if start_ns < window.last_ns:
            self._step_end_ns = max(self._step_end_ns, end_ns)
        return start_ns < window.last_ns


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
        self._fed_end_ns = -math.inf

    def add(self, start_ns: int, end_ns: int, is_wait: bool, thread: int) -> None:
        if is_wait:
            self.thread = thread
            self._add_wait(start_ns, end_ns)
        else:
            self._add_step(start_ns, end_ns)

    def _add_wait(self, start_ns: int, end_ns: int) -> None:
        self._waits.add(start_ns, end_ns)
        self._either.add(start_ns, end_ns)
        if self._waits.count == 1:
            self._first_wait_ns, self._first_wait_end_ns = self._waits.ns, int(self._waits.end_ns)
        if start_ns < self._steps.end_ns:
            self._has_wait_in_step = True
            self._feed()

    def _add_step(self, start_ns: int, end_ns: int) -> None:
        self._steps.add(start_ns, end_ns)
        self._either.add(start_ns, end_ns)
        self._has_wait_in_step |= start_ns < self._waits.end_ns
        self._feed()

    def _feed(self) -> None:
        self._fed, self._fed_end_ns = (self._waits.ns, self._either.ns), self._waits.end_ns

    def counted_span(self, is_marked: bool) -> tuple[float, float]:
        """Outside this, no wait counts."""
        return (-math.inf, self._fed_end_ns) if is_marked else (self._first_wait_end_ns, math.inf)

    def of_steps(self, scheme: _Scheme) -> tuple[int, int, int]:
        """The steps, the time waiting and the whole time. No steps, if no wait was seen in them."""
        if scheme.is_whole:
            inside_ns = self._waits.ns + self._steps.ns - self._either.ns
            return self._steps.count * self._has_wait_in_step, inside_ns, self._steps.ns
        return self._steps.count * bool(self._fed[0]), *self._fed

    def of_fetches(self) -> tuple[int, int, int]:
        if not self._waits.count:
            return 0, 0, 0
        whole_ns = int(self._waits.end_ns) - self._first_wait_end_ns
        return self._waits.count - 1, self._waits.ns - self._first_wait_ns, whole_ns
