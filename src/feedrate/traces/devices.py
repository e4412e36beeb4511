"""What a trace shows of its accelerators: how much of a loop's waiting they worked through."""

import enum
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from feedrate.traces.events import Events, Kind, Role, Row, Sorter

_ACCELERATOR = re.compile(r"\b[GTX]PU[ :]\d", re.IGNORECASE)
# An XPlane's name, after its host's if a profile has several.
_PLANE = re.compile(r"(?P<host>.*?)/(?:host:|device:(?P<device>[GT]PU):\d)")
# The other lines (steps, modules, name scopes, a GPU's ops) span the gaps in the work too.
_WORK_LINES = {"GPU": "Stream #", "TPU": "XLA Ops"}
# Kineto's categories for calls to a device's runtime or driver.
_CALL_CATEGORY = re.compile(r"Runtime|(?:cuda|xpu|mtia|privateuse1)_(?:runtime|driver)|hpu_op")
_LAUNCH = re.compile(r"(?:cuda|cu|hip)(?:\w*Launch\w*Kernel|GraphLaunch|Memcpy|Memset)")
_DEVICE_SYNC = re.compile(r"(?:cuda|hip)DeviceSynchronize")
# These run for as long as it takes another rank to arrive.
_COLLECTIVE = re.compile(
    r"(?:void )?(?:[nr]ccl|msccl)|%?(?:all-(?:reduce|gather|to-all)|reduce-scatter|collective-"
    r"|(?:send|recv|outfeed)\b)"
)
# A TPU's ops that only wait for input, or only hold other ops.
_NO_WORK = re.compile(r"%?(?:infeed|while|conditional|call)(?:[-.][\w.]*)?(?: |$)")


class Use(enum.IntEnum):
    """What an interval says."""

    WORK = enum.auto()
    COLLECTIVE = enum.auto()
    WAIT = enum.auto()
    STEP = enum.auto()
    # The rest of a wait after the loader itself gave the device work, as to decode on it.
    LOADER_WORK = enum.auto()


@dataclass
class Window:
    """From the start of the first work on any of a host's devices to the end of the last."""

    first_ns: int
    last_ns: int


class Loop(NamedTuple):
    """The waits that count: those of one group of `add`, between two moments."""

    group: int
    begin_ns: float
    end_ns: float
    is_only_in_steps: bool


class Overlap(NamedTuple):
    """The waiting during which a device did the steps' work: for certain, and at most."""

    least_ns: int
    most_ns: int


class Devices:
    """A host's devices count as one, since input holds nothing up while any of them has work."""

    def __init__(self, events: Events) -> None:
        self.windows: dict[int, Window] = {}
        self.are_present = (
            events.lists_devices
            or any(map(_ACCELERATOR.search, events.process_names.values()))
            or any(map(_shows_a_device, events.kinds))
        )
        self._events = events
        self._hosts: dict[str, int] = {}
        self._last_launch_ns: dict[int, int] = {}
        self._last_sync: dict[int, tuple[int, int]] = {}
        self._intervals = Sorter()

    def host(self, thread: int) -> int:
        plane = _PLANE.match(self._events.process_name(thread))
        return self._hosts.setdefault(plane["host"] if plane else "", len(self._hosts))

    def watch(self, rows: Iterable[Row], wait: Role) -> Iterator[Row]:
        """Passes on the rows of `Events.drain`, and keeps the devices' work."""
        kinds = self._events.kinds
        uses = [_use(kind) for kind in kinds]
        launches = [bool(_LAUNCH.match(kind.name)) for kind in kinds]
        syncs = [bool(_DEVICE_SYNC.match(kind.name)) for kind in kinds]
        for thread, of_thread in groupby(rows, itemgetter(1)):
            host, is_work_line = self.host(thread), self._is_work_line(thread)
            wait_end_ns = -math.inf
            for row in of_thread:
                _, _, start_ns, minus_end_ns, kind = row
                role, end_ns = kinds[kind].role, -minus_end_ns
                if is_work_line or role is Role.KERNEL:
                    if use := uses[kind]:
                        self._add_work(host, start_ns, end_ns, use)
                elif role is wait:
                    wait_end_ns = max(wait_end_ns, end_ns)
                elif launches[kind]:
                    latest_ns = self._last_launch_ns.get(host, start_ns)
                    self._last_launch_ns[host] = max(latest_ns, start_ns)
                    if start_ns < wait_end_ns:
                        self.add(thread, start_ns, int(wait_end_ns), Use.LOADER_WORK)
                elif syncs[kind]:
                    sync = start_ns, end_ns
                    self._last_sync[host] = max(self._last_sync.get(host, sync), sync)
                yield row

    def add(self, thread: int, start_ns: int, end_ns: int, use: Use, group: int = -1) -> None:
        """Without a group, the interval bears on every loop of its thread's host."""
        self._intervals.add((self.host(thread), start_ns, end_ns, int(use), group))

    def skew_ns(self, host: int) -> int:
        """How far the devices' clock is from the host's at least, if no work is missing.

        The last work cannot end before the last launch, nor after a sync that follows that.
        """
        if host not in self._last_launch_ns:
            return 0
        launch_ns, last_ns = self._last_launch_ns[host], self.windows[host].last_ns
        sync_ns, synced_ns = self._last_sync.get(host, (launch_ns, last_ns))
        return max(0, launch_ns - last_ns, last_ns - synced_ns if sync_ns > launch_ns else 0)

    def overlaps(self, loops: dict[int, Loop]) -> dict[int, Overlap]:
        """For one loop on each of some hosts."""
        return {
            host: _overlap(intervals, loops[host])
            for host, intervals in groupby(self._intervals.drain(), itemgetter(0))
            if host in loops
        }

    def _is_work_line(self, thread: int) -> bool:
        plane = _PLANE.match(self._events.process_name(thread))
        if not plane or not plane["device"]:
            return False
        return self._events.thread_name(thread).startswith(_WORK_LINES[plane["device"]])

    def _add_work(self, host: int, start_ns: int, end_ns: int, use: Use) -> None:
        window = self.windows.get(host) or self.windows.setdefault(host, Window(start_ns, end_ns))
        window.first_ns = min(window.first_ns, start_ns)
        window.last_ns = max(window.last_ns, end_ns)
        self._intervals.add((host, start_ns, end_ns, int(use), -1))


def _shows_a_device(kind: Kind) -> bool:
    is_call = _CALL_CATEGORY.fullmatch(kind.category) or _LAUNCH.match(kind.name)
    return kind.role is Role.KERNEL or bool(is_call)


def _use(kind: Kind) -> Use | None:
    """Of an event on a device's own row."""
    if kind.role is not Role.KERNEL and (kind.role is not Role.WORK or _NO_WORK.match(kind.name)):
        return None
    return Use.COLLECTIVE if _COLLECTIVE.match(kind.name) else Use.WORK


def _overlap(intervals: Iterable[Row], loop: Loop) -> Overlap:
    """The intervals come by their start, so between two starts each use can only come to an end."""
    until: dict[int, float] = dict.fromkeys(Use, -math.inf)
    if not loop.is_only_in_steps:
        until[Use.STEP] = math.inf
    least_ns = most_ns = 0
    now_ns = loop.begin_ns

    def advance(to_ns: float) -> None:
        nonlocal least_ns, most_ns, now_ns
        waits_ns = min(to_ns, loop.end_ns, until[Use.WAIT], until[Use.STEP])
        if waits_ns > now_ns:
            works_ns = min(waits_ns, until[Use.WORK])
            runs_ns = max(works_ns, min(waits_ns, until[Use.COLLECTIVE]))
            least_ns += int(max(0, works_ns - max(now_ns, until[Use.LOADER_WORK])))
            most_ns += int(max(0, runs_ns - now_ns))
        now_ns = max(now_ns, to_ns)

    for _, start_ns, end_ns, use, group in intervals:
        if group in (-1, loop.group):
            advance(start_ns)
            until[use] = max(until[use], end_ns)
    advance(math.inf)
    return Overlap(least_ns, most_ns)
