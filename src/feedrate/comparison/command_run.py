"""One run of a training command: start it, follow its training items, and end it between steps."""

import contextlib
import json
import logging
import math
import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from feedrate.agent.hook import named_loader, record_log
from feedrate.agent.record_check.digest import DIGESTED_EPOCHS, Digest, EpochDigest
from feedrate.agent.timeline import ring
from feedrate.comparison.job_rate import Arrivals
from feedrate.jobs import loader_name, track_roles
from feedrate.jobs.follower import Follower
from feedrate.jobs.job_end import stop_job
from feedrate.jobs.script import Script, hook_folder
from feedrate.jobs.track import Facts, Track
from feedrate.jobs.track_passes import LOOK_SHARE
from feedrate.jobs.watched_job import notes_on
from feedrate.timing.steady_state import SPACING_TOLERANCE
from feedrate.timing.timeline import ITEMS, RECORDS, Floats

# A ring then keeps every item of a loop that takes 40,000 a second.
POLL_SECONDS = 0.1
# A job may compile or validate for this many times as long as it may take to reach a loader.
SILENCE_FACTOR = 10
# By then, a loader that cannot be timed is not just a look at the data.
UNOBSERVED_SECONDS = 10.0
# Of a failed command's output: enough for a traceback's end.
LAST_LINES = 15
LAST_CHARACTERS = 4000
# A loop that does less than this between its items may be a pass before training, as for a mean.
LEAST_STEP_SHARE = 0.02

_log = logging.getLogger("feedrate")


class CommandFailedError(Exception):
    """The message says why, and ends with the command's last output."""


class Place(NamedTuple):
    """Which of a job's loaders is counted, in the order in which it first reads them."""

    number: int
    among: int
    # False for the other side's, which says something only if this one has as many loaders.
    is_own: bool = True
    # Whether its steps were seen to train. Until they are again, a pass over it is start-up.
    trains: bool = False


@dataclass(frozen=True)
class Command:
    name: str
    text: str
    env: Mapping[str, str]
    # As `--loader` takes it.
    loader: str | None = None


@dataclass(frozen=True, kw_only=True)
class Order:
    is_enough: Callable[[Arrivals], bool]
    # After the first training item.
    most_seconds: float
    # For a loader to turn up.
    patience_seconds: float
    place: Place | None
    wants_records: bool


@dataclass(frozen=True, kw_only=True)
class CommandRun:
    arrivals: Arrivals
    place: Place
    loader: str
    facts: Facts
    # From its start to the first training item, and from there until it was to end.
    startup_seconds: float
    spent_seconds: float
    ended_by_itself: bool = False
    # Whether nothing tells the counted loop from a pass before training.
    is_stepless: bool = False
    peak_memory_bytes: int | None = None
    digest: Digest | None = None
    may_be_padded: bool = False


def run_command(command: Command, order: Order, output: Callable[[str], None]) -> CommandRun:
    """`output` is given what the command prints. However this ends, nothing is left running."""
    with hook_folder() as (folder, relay):
        (folder / record_log.COMPARED).touch()
        if order.wants_records:
            (folder / record_log.WANTED).touch()
        if command.loader:
            target = loader_name.target_of(command.loader)
            (folder / named_loader.TARGET).write_bytes(target.encode())
        # A file, since a pipe that lost its reader would fail the job in the middle of a write.
        path = folder / "output"
        with path.open("ab") as sink, path.open(errors="replace") as printed:
            words = [shutil.which("bash") or "/bin/sh", "-c", command.text]
            env = {"PYTHONUNBUFFERED": "1", **command.env}
            script = Script(words, folder, env, sink.fileno(), is_detached=True)
            job = _Job(script, folder, command.loader, order, _Output(printed, output))
            try:
                job.follow()
            finally:
                if script.exit_code() is None and job.is_training():
                    stop_job(script, job.follower, relay)
                else:
                    for cut in sorted(script.end(lambda: time.sleep(POLL_SECONDS))):
                        _log.warning("feedrate: A command was ended while it wrote %r.", cut)
            return job.outcome()


class _Output:
    def __init__(self, file: IO[str], listener: Callable[[str], None]) -> None:
        self._file, self._listener = file, listener
        self._last = ""

    def read(self) -> None:
        if text := self._file.read():
            self._listener(text)
            self._last = (self._last + text)[-LAST_CHARACTERS:]

    def quoted(self) -> str:
        self.read()
        lines = self._last.splitlines()
        # A line that has lost its start may have lost the name that marks a secret.
        lines = lines[len(self._last) == LAST_CHARACTERS :]
        last = "\n".join([line for line in lines if line.strip()][-LAST_LINES:])
        return f"Its last output:\n{last}" if last else "It printed nothing."


class _Rank:
    """One process's training items. A track keeps the moments of only its latest."""

    def __init__(self, track: Track, rows: Floats) -> None:
        self.track = track
        passes = rows[:, ring.PASSES].astype(int) - 1
        records = np.diff(rows[:, RECORDS], prepend=0.0)
        sizes = np.bincount(passes, records)
        trains = ~np.isin(np.arange(len(sizes)), track.facts.evaluating_passes)
        # Such as one for statistics, before the pass whose step was the first to train.
        trains[: passes[rows[:, ring.AT] <= (track.facts.trained_at or 0.0)].max(initial=0)] = False
        trains[:-1] &= sizes[:-1] >= LOOK_SHARE * sizes[trains].max(initial=0.0)
        self.rows, self.records = rows[trains[passes]], records[trains[passes]]
        ends = track.timeline.epoch_ends
        is_under_way = trains[-1] and not (len(ends) and ends[-1, ITEMS] >= rows[-1, ITEMS])
        ended = sizes[trains][: -1 if is_under_way else None]
        self.whole_passes = len(ended)
        # A pass that the next has outlasted was broken off.
        is_known = len(ended) and sizes[trains][-1] <= (1 + SPACING_TOLERANCE) * ended.max()
        self.epoch_records = int(np.median(ended)) if is_known else None

    @property
    def buffered_items(self) -> int:
        settings = self.track.facts.settings
        return int(settings.get("num_workers") or 0) * int(settings.get("prefetch_factor") or 2)

    def epochs(self, log: list[dict[str, Any]]) -> list[EpochDigest]:
        found = []
        for epoch, number in enumerate(np.unique(self.rows[:, ring.PASSES])[:DIGESTED_EPOCHS]):
            items = self.rows[self.rows[:, ring.PASSES] == number, ITEMS].astype(int)
            lines = log[items[0] - 1 : items[-1]]
            is_whole = epoch < self.whole_passes and items[-1] <= len(log)
            rows = bytes.fromhex("".join(line["rows"] for line in lines))
            found.append(EpochDigest(rows, len(lines), bool(is_whole and self.epoch_records)))
        return found


class _Job:
    def __init__(
        self, script: Script, folder: Path, loader: str | None, order: Order, output: _Output
    ) -> None:
        self.follower, self._loader = Follower(folder), loader
        self._script, self._order, self._output = script, order, output
        self._rows: dict[Track, Floats] = {}
        self._ranks: list[_Rank] = []
        self._place = Place(0, 0)
        self._spent_seconds, self._due_seconds = 0.0, math.inf
        self._exit_code: int | None = None

    def is_training(self) -> bool:
        self.follower.read()  # its first item may have come since the last poll
        return any(track.items for track in self.follower.tracks)

    @property
    def _tracks(self) -> list[Track]:
        """Those that may be counted."""
        return [each for each in self.follower.tracks if each.facts.is_named or not self._loader]

    def follow(self) -> None:
        while True:
            self._script.note_processes()
            time.sleep(POLL_SECONDS)
            self._exit_code, now = self._script.exit_code(), time.perf_counter()
            self._read()
            if self._exit_code or (self._exit_code == 0 and not self._ranks):
                raise self._failure(self._why_untimed() or "It ended before a training step.")
            if self._ranks and self._is_over(now - self._first_at):
                return
            self._check_progress(now)

    def _is_over(self, seconds: float) -> bool:
        """A first run waits to see if training follows a pass, and is not billed for that."""
        order = self._order
        is_due = seconds > order.most_seconds or order.is_enough(self._arrivals())
        self._spent_seconds = min(self._due_seconds, seconds) if is_due else seconds
        self._due_seconds = self._spent_seconds if is_due else math.inf
        is_first = not (order.place and order.place.is_own)
        may_follow = is_first and self._is_stepless and seconds < order.patience_seconds / 2
        return self._exit_code == 0 or (is_due and not may_follow)

    @property
    def _is_stepless(self) -> bool:
        track = self._ranks[0].track
        is_quick = track.stepped_seconds < LEAST_STEP_SHARE * track.running_seconds
        return is_quick and track.passes == 1 and not track.facts.trained_at

    def outcome(self) -> CommandRun:
        """Of the items until it was to end: what it did on hearing of that is no training."""
        tracks = [rank.track for rank in self._ranks]
        peaks = [self.follower.meters.usage(each.facts.pid).peak_memory_bytes for each in tracks]
        logs = [self._log_of(track) for track in tracks] if self._order.wants_records else []
        shapes = {line.get("shapes") for log in logs for line in log}
        arrivals, first = self._arrivals(), tracks[0]
        return CommandRun(
            arrivals=arrivals,
            place=self._place,
            loader=track_roles.names([first])[0],
            facts=first.facts,
            startup_seconds=self._first_at - self._script.began,
            spent_seconds=self._spent_seconds,
            ended_by_itself=self._exit_code == 0,
            is_stepless=self._is_stepless,
            peak_memory_bytes=sum(filter(None, peaks)) if all(peaks) else None,
            digest=self._digest(logs) if logs else None,
            may_be_padded=len(shapes) > 1,
        )

    def _read(self) -> None:
        self._output.read()
        self.follower.read()
        for track in self._tracks:
            rows = self._rows.get(track, track.recent[:0])
            new = track.recent[:, ITEMS] > rows[-1:, ITEMS].max(initial=0.0)
            self._rows[track] = np.concatenate([rows, track.recent[new]])
        ranks = [_Rank(each, self._rows[each]) for each in self._counted() if each.items]
        ranks = [each for each in ranks if len(each.rows) > 1 and each.records.any()]
        self._ranks = sorted(ranks, key=lambda each: each.track.facts.rank or 0)

    def _counted(self) -> list[Track]:
        """Which of two loaders that feed one step seems the main one can turn on the very edit."""
        tracks, wanted = self._tracks, self._order.place
        known = {track: (track.facts.kind, track.facts.lines) for track in tracks}
        loaders = list(dict.fromkeys(known.values()))
        training = [each for each in tracks if not each.facts.evaluating]
        if wanted and (wanted.is_own or wanted.among == len(loaders)):
            trained = [each for each in training if each.facts.trained_at]
            if not (wanted.is_own and wanted.trains):
                trained = training if wanted.is_own else trained or training
            there = [each for each in trained if loaders.index(known[each]) == wanted.number]
            training = there if there or wanted.is_own else training
        if (main := track_roles.main_track(training)) is None:
            return []
        self._place = Place(
            loaders.index(known[main]), len(loaders), trains=bool(main.facts.trained_at)
        )
        return track_roles.peers(main, training)

    @property
    def _first_at(self) -> float:
        return min(float(rank.rows[0, ring.AT]) for rank in self._ranks)

    def _arrivals(self) -> Arrivals:
        ranks = self._ranks
        at = np.concatenate([rank.rows[:, ring.AT] for rank in ranks])
        order = at.argsort(kind="stable")
        epochs = [rank.epoch_records for rank in ranks]
        return Arrivals(
            seconds=at[order] - at.min(),
            records=np.concatenate([rank.records for rank in ranks])[order].cumsum(),
            ranks=len(ranks),
            began=int(np.searchsorted(at[order], max(rank.rows[1, ring.AT] for rank in ranks))),
            buffered_items=sum(rank.buffered_items for rank in ranks),
            epoch_records=sum(filter(None, epochs)) if all(epochs) else None,
        )

    def _check_progress(self, now: float) -> None:
        tracks, patience_seconds = self._tracks, self._order.patience_seconds
        if self.follower.fault and tracks:
            raise self._failure("")
        main = track_roles.main_track(tracks)
        is_untimed = main and main.facts.unobserved and not main.facts.evaluating
        if main and is_untimed and now > main.facts.began_at + UNOBSERVED_SECONDS:
            raise self._failure(self._why_untimed() or "")
        latest = max((rank.rows[-1, ring.AT] for rank in self._ranks), default=self._script.began)
        if now - latest > patience_seconds * (SILENCE_FACTOR if tracks else 1):
            raise self._failure(
                f"It had no training item for {now - latest:,.0f} s. If it needs longer, give a "
                "longer --budget."
            )

    def _why_untimed(self) -> str | None:
        main = track_roles.main_track(self._tracks)
        if main and main.facts.unobserved:
            return f"Its loader cannot be timed: {main.facts.unobserved}."
        return None

    def _failure(self, reason: str) -> CommandFailedError:
        notes = notes_on(self.follower, self._exit_code, self._loader)
        # A command that has crashed had no chance to reach its loader.
        said = notes[-1:] if self._exit_code else [reason, *notes]
        return CommandFailedError(" ".join([*filter(None, said), self._output.quoted()]))

    def _log_of(self, track: Track) -> list[dict[str, Any]]:
        lines = []
        path = record_log.path_of(str(self.follower.folder), track.name)
        with contextlib.suppress(OSError, ValueError), open(path, encoding="ascii") as file:
            for line in file:  # the last may be cut short
                lines.append(json.loads(line))
        return lines

    def _digest(self, logs: list[list[dict[str, Any]]]) -> Digest:
        if not all(logs):
            return Digest(1, [], "")
        if opaque := next((log[-1]["opaque"] for log in logs if "opaque" in log[-1]), None):
            return Digest(1, [], "", opaque=opaque)
        columns = logs[0][0]["columns"]
        if any(log[0]["columns"] != columns for log in logs):
            return Digest(1, [], "", opaque="different set of parts on each rank")
        own = [rank.epochs(log) for rank, log in zip(self._ranks, logs, strict=True)]
        epochs = [_dealt(each, columns) for each in zip(*own, strict=False)]
        return Digest(columns, epochs, logs[0][0]["structure"])


def _dealt(ranks: tuple[EpochDigest, ...], columns: int) -> EpochDigest:
    """A record from each rank in turn, which undoes how a `DistributedSampler` deals them out."""
    is_whole = all(each.whole for each in ranks)
    rows = [np.frombuffer(each.rows, np.uint32).reshape(-1, columns) for each in ranks]
    rows = rows if is_whole else [each[: min(map(len, rows))] for each in rows]
    order = np.concatenate([np.arange(len(each)) for each in rows]).argsort(kind="stable")
    items = (max if is_whole else min)(each.items for each in ranks)
    return EpochDigest(np.concatenate(rows)[order].tobytes(), items, is_whole)
