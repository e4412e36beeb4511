"""A trial that is timed in slices, between those of other trials, and what its slices show.

`timing/slices.py` pairs two single threads on one core. These trials may use every core, and their
work is done when a call returns, so they need neither its pinning nor its checks for buffers.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from feedrate.agent.case import Case, Source
from feedrate.agent.errors import CaseSkippedError
from feedrate.agent.timeline.marks import Go, Length
from feedrate.microbench import runtime
from feedrate.model.result import Caveat, Estimate, Result
from feedrate.runners.local import LocalRunner
from feedrate.runners.resources import Readings, Usage
from feedrate.runners.runner import OutOfTimeError, TrialFailedError
from feedrate.timing import caveats, reducer
from feedrate.timing.intervals import differs_from_zero, half_width_share
from feedrate.timing.recording import SHORTEST_COUNTED_SECONDS, Recording
from feedrate.timing.steady_state import Sustained, Window
from feedrate.timing.timeline import ITEMS, RECORDS, SECONDS, WAITED, Floats

# Longer than any slice, so that a trial reports only its first call and its last.
_TICK_SECONDS = 60.0
# Untimed calls begin each slice for about this long: after a pause, a copy on two threads took up
# to twice its time in the first 15 ms. Calls of over twice this length showed no such cost.
LEAD_IN_SECONDS = 0.015
# A trial of a given number of calls has about this many in a slice.
_SLICE_CALLS = 4
# A trend from the first slice to the last is reported from this size, where the trials agree on it
# so well that chance would raise it in one of 500 cases.
_NOTABLE_DRIFT = 0.1
_DRIFT_FALSE_ALARM_RATE = 0.002
# What ends one trial and no other. An OSError comes from a fork server that another trial has lost.
_ENDINGS = (TrialFailedError, OutOfTimeError, CaseSkippedError, OSError)


@dataclass(frozen=True)
class Sample:
    """What one process delivered in its timed slices."""

    recording: Recording
    window: Window
    # What the calls after the warm-up came to, lead-ins included, and what they used.
    counted: Floats
    cpu_seconds: float | None
    page_faults: float | None
    # The reference's rate in the slices between these, if there was one.
    reference_rate: float | None = None


class PairedTrial:
    """An error that ends the trial is kept in `error`, so that those beside it go on."""

    def __init__(
        self, case: Case, runner: LocalRunner, allowance_seconds: float, stops_when_idle: bool
    ) -> None:
        self.case = case
        self.error: Exception | None = None
        # Its own set-up, slices and exit. Imports and the others' slices are not in it.
        self.spent_seconds = 0.0
        # What the timed calls of each slice came to, in the columns of a timeline.
        self.slices: list[Floats] = []
        self._runner = runner
        self._allowance_seconds = allowance_seconds
        self._stops_when_idle = stops_when_idle
        self._open = contextlib.ExitStack()
        self._call_seconds = 0.0

    def start(self, warmup: Length, source: Source) -> None:
        with self._keeping_errors():
            starting = self._runner.start(
                replace(self.case, source=source), self._allowance_seconds
            )
            self._trial = self._open.enter_context(starting)
            self.recording = Recording(self._trial.prepare(), 0.0)
            self._run(warmup, reads_memory=True)
            self._warm = self.recording.timeline.marks[-1].copy()
            self._warm_counts = self._counts()
            self._rest()
            self.spent_seconds = self._idle_from_seconds = self._trial.spent_seconds

    def run_slice(self, length: Length) -> None:
        with self._keeping_errors(), self._own_time():
            self._trial.resume()
            planned = self._planned(length)
            gained = self._timed(*planned)
            # The very first call can be far slower than the rest, and so size a slice wrongly.
            if not self.slices and sum(self._planned(length)) >= 2 * sum(planned):
                gained = self._timed(*self._planned(length))
            self._rest()
            self.slices.append(gained)
            self._latest_counts = self._counts()

    def renew_allowance(self) -> None:
        self._trial.excuse(self._idle_from_seconds)
        self._idle_from_seconds = 0.0

    def end(self) -> None:
        if self.error is None:
            with self._keeping_errors(), self._own_time():
                self._open.close()

    def abandon(self, cause: BaseException) -> None:
        """The command is ending early. After Ctrl-C, this does not wait for the process."""
        with contextlib.suppress(*_ENDINGS):
            self._open.pop_all().__exit__(type(cause), cause, cause.__traceback__)

    @property
    def timed_seconds(self) -> float:
        return sum(float(each[WAITED]) for each in self.slices)

    def sample(self, reference_rate: float | None = None) -> Sample:
        """Once it has run its last slice. The lead-ins count as a part of the warm-up."""
        drift = math.log(rate_of(self.slices[-1:]) / rate_of(self.slices[:1]))
        recording, marks = self.recording, self.recording.timeline.marks
        start, end = marks[-1] - sum(self.slices), marks[-1].copy()
        for points in (marks, start, end):
            points[..., SECONDS] = points[..., WAITED]
        # The other readings are on the wall clock, which ran on through the pauses.
        recording.usage = Usage(peak_memory_bytes=self._trial.usage.peak_memory_bytes)
        window = Window(start, end, "items", 0.0, start, 0.0, 0.0, drift, None)
        cpu_seconds, page_faults = (
            None if before is None or after is None else after - before
            for before, after in zip(self._warm_counts, self._latest_counts, strict=True)
        )
        return Sample(recording, window, end - self._warm, cpu_seconds, page_faults, reference_rate)

    def _planned(self, length: Length) -> tuple[int, int]:
        """The calls of a slice's lead-in, and its timed calls."""
        calls = length.items or max(round((length.seconds or 0.0) / self._call_seconds), 1)
        return round(LEAD_IN_SECONDS / self._call_seconds), calls

    def _timed(self, lead_in: int, calls: int) -> Floats:
        """What the calls after the lead-in came to. A second order would be a pause again."""
        timeline = self.recording.timeline
        last_untimed = timeline.items + lead_in
        self._run(Length(items=lead_in + calls))
        marks = timeline.marks
        gained: Floats = marks[-1] - marks[marks[:, ITEMS] <= last_untimed][-1]
        return gained

    def _run(self, length: Length, reads_memory: bool = False) -> None:
        timeline = self.recording.timeline
        before = timeline.marks[-1].copy() if timeline.items else 0.0
        for chunk in self._trial.run(Go(length, _TICK_SECONDS), reads_memory):
            timeline.add(chunk)
        gained = timeline.marks[-1] - before
        self._call_seconds = float(gained[WAITED] / gained[ITEMS])

    def _counts(self) -> list[float | None]:
        usage = self._trial.usage
        return list(map(_latest, (usage.cpu_seconds, usage.page_faults)))

    def _rest(self) -> None:
        """A pool's threads spin after their last task, OpenBLAS's for a tenth of a second."""
        if self._stops_when_idle:
            self._trial.suspend()

    @contextlib.contextmanager
    def _own_time(self) -> Iterator[None]:
        trial, began = self._trial, self._idle_from_seconds
        trial.excuse(trial.spent_seconds - began)
        yield
        self._idle_from_seconds = trial.spent_seconds
        self.spent_seconds += self._idle_from_seconds - began

    @contextlib.contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except _ENDINGS as error:
            self.error = error
            self.abandon(error)


def slices_of(length: Length, slice_seconds: float) -> list[Length]:
    """An even number of them, so that each side is as often first as last."""
    if (calls := length.items) is not None:
        count = min(calls, 2 * math.ceil(calls / _SLICE_CALLS / 2))
        return [Length(items=len(range(index, calls, count))) for index in range(count)]
    assert length.seconds is not None
    count = 2 * max(round(length.seconds / slice_seconds / 2), 1)
    return [Length(seconds=length.seconds / count)] * count


def rate_of(slices: Sequence[Floats]) -> float:
    """Over the time in the calls, which leaves out the messages between them."""
    return float(sum(each[RECORDS] for each in slices) / sum(each[WAITED] for each in slices))


def _latest(readings: Readings) -> float | None:
    return readings.values[-1] if readings.values else None


def result_of(case: Case, samples: Sequence[Sample], rate: Estimate) -> Result:
    pairs = [(each.recording, Sustained(each.window, None)) for each in samples]
    result = reducer.result_of(case.name, case.settings, pairs, rate, len(pairs))
    faults_per_item = result.page_faults_per_item  # where the workload counts its own
    counted = [each for each in samples if each.page_faults is not None]
    if faults_per_item is None and counted:
        items = sum(float(each.counted[ITEMS]) for each in counted)
        faults_per_item = sum(each.page_faults or 0.0 for each in counted) / items
    result = replace(
        result,
        busy_cores=_busy_cores(samples),
        page_faults_per_item=faults_per_item,
        warnings=list(_warnings(samples, rate)),
        trials=[
            replace(trial, busy_cores=_busy_cores([sample]))
            for trial, sample in zip(result.trials, samples, strict=True)
        ],
    )
    return replace(result, unmeasured=caveats.unmeasured(result, samples[0].recording, None))


def _busy_cores(samples: Sequence[Sample]) -> float | None:
    counted = [each for each in samples if each.cpu_seconds is not None]
    seconds = sum(float(each.counted[WAITED]) for each in counted)
    if seconds < SHORTEST_COUNTED_SECONDS:
        return None
    return sum(each.cpu_seconds or 0.0 for each in counted) / seconds


def _warnings(samples: Sequence[Sample], rate: Estimate) -> Iterator[Caveat]:
    drifts = [each.window.drift for each in samples]
    if abs(fmean(drifts)) > _NOTABLE_DRIFT and differs_from_zero(drifts, _DRIFT_FALSE_ALARM_RATE):
        yield runtime.warning(caveats.NOT_STEADY)
    if len(samples) == 1:
        yield runtime.warning(caveats.ONE_TRIAL)
    elif half_width_share(rate) > caveats.WIDE_SHARE:
        yield runtime.warning(caveats.WIDE_INTERVAL)
