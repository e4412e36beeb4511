"""Follow the loaders of a script through the folder that its hook reports to."""

import contextlib
import json
import os
import time
from pathlib import Path

import msgspec
import psutil

from feedrate.agent.hook.session import FAULT, HOOKED
from feedrate.agent.timeline.ring import ROWS, Ring
from feedrate.jobs.track import Facts, Track
from feedrate.runners.resources import ResourceMeter, Usage

# Reading the processes' memory may use this share of one core, which the script may need.
DUTY_SHARE = 0.001
SHORTEST_GAP_SECONDS = 0.25
# A job that starts a process for each of thousands of trials is followed this far.
MOST_TRACKS = 256
# A reading takes about a millisecond. A ring is read sooner if it would be a quarter full by then.
LONGEST_GAP_SECONDS = 2.0


class Meters:
    """The CPU time and memory of each process that has a loader, with its workers."""

    def __init__(self) -> None:
        self._meters: dict[int, ResourceMeter] = {}
        self._due = self._latest_added_at = 0.0

    def add(self, pid: int) -> None:
        if pid not in self._meters:
            with contextlib.suppress(psutil.Error):
                self._meters[pid] = ResourceMeter(pid)
                self._due = self._latest_added_at = time.perf_counter()

    def usage(self, pid: int) -> Usage:
        return self._meters[pid].usage if pid in self._meters else Usage()

    def read_counters(self) -> None:
        """CPU time is cheap to read, where memory is not."""
        for pid, meter in self._meters.items():
            if psutil.pid_exists(pid):
                meter.read_counters()

    def read_if_due(self) -> None:
        if time.perf_counter() < self._due:
            return
        cost = time.thread_time()
        for pid, meter in self._meters.items():
            if psutil.pid_exists(pid):
                meter.read_all()
        gap_seconds = (time.thread_time() - cost) / DUTY_SHARE
        # A short run gets some readings whatever they cost.
        gap_seconds = min(gap_seconds, time.perf_counter() - self._latest_added_at)
        self._due = time.perf_counter() + max(gap_seconds, SHORTEST_GAP_SECONDS)


class Follower:
    def __init__(self, folder: Path) -> None:
        self.meters = Meters()
        self.folder = folder
        self._tracks: dict[str, Track] = {}
        self._versions: dict[str, tuple[int, int]] = {}
        self._read_at = self._due = 0.0

    @property
    def tracks(self) -> list[Track]:
        return sorted(self._tracks.values(), key=lambda track: track.facts.began_at)

    @property
    def is_hooked(self) -> bool:
        return (self.folder / HOOKED).exists()

    @property
    def fault(self) -> str | None:
        with contextlib.suppress(OSError):
            return (self.folder / FAULT).read_text(errors="replace")
        return None

    def read_if_due(self) -> None:
        """Often while a loader is new or quick, and otherwise seldom, to spare the CPU."""
        now = time.perf_counter()
        if now < self._due:
            return
        before = {name: track.items for name, track in self._tracks.items()}
        self.read()
        gaps = [0.0] if not self._tracks else [LONGEST_GAP_SECONDS]
        for name, track in self._tracks.items():
            items = max(track.items - before.get(name, 0), 1)
            gaps += [(now - self._read_at) * ROWS / 4 / items, now - track.facts.began_at]
        self._read_at, self._due = now, now + min(gaps)

    def read(self) -> None:
        # A cleaner of temporary files may have been here. The rings that are open still work.
        with contextlib.suppress(OSError), os.scandir(self.folder) as entries:
            for entry in entries:
                name, _, ending = entry.name.partition(".")
                if ending == "json":
                    self._read_facts(name, entry)
        for track in self._tracks.values():
            track.read()
        self.meters.read_if_due()

    def _read_facts(self, name: str, entry: "os.DirEntry[str]") -> None:
        version = (entry.inode(), entry.stat().st_mtime_ns)
        is_new = name not in self._tracks
        if self._versions.get(name) == version or (is_new and len(self._tracks) >= MOST_TRACKS):
            return
        self._versions[name] = version
        facts = msgspec.convert(json.loads(Path(entry).read_bytes()), Facts)
        if is_new:
            self._tracks[name] = Track(name, Ring.open(f"{self.folder / name}.ring"), facts)
            self.meters.add(facts.pid)
        self._tracks[name].facts = facts
