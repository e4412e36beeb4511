"""One side of a paired experiment: its pilot trial, the length of its trials, and its result."""

import copy
import math
from dataclasses import replace
from statistics import median_high
from typing import Literal, TypeAlias

from feedrate.agent.case import Case
from feedrate.model.result import Estimate, Result
from feedrate.runners.runner import Runner
from feedrate.timing import caches, caveats, reducer
from feedrate.timing.goal import Budget, Goal
from feedrate.timing.intervals import rate_estimate
from feedrate.timing.missed_pauses import Missed, missed_by, with_missed
from feedrate.timing.observer import Observer
from feedrate.timing.recording import Recording, per_second, trial_record
from feedrate.timing.repetition import Repetition
from feedrate.timing.steady_state import RESIDUE_SHARE, Sustained
from feedrate.timing.timeline import SECONDS, WAIT, WAITED
from feedrate.timing.trial_plan import REPLAYED_SHORT_TRIALS, Plan, plan_short

# How the sides take turns: a whole trial each, a few items each, or each suspended meanwhile.
Turns: TypeAlias = Literal["trials", "slices", "suspension"]

# Starting a process takes a fraction of these, and the machine's speed changes within a second.
SHORTEST_TRIAL_SECONDS = 0.25
SHORTEST_SLICED_SECONDS = 0.1
# Ten turns. Most of the noise that is left is each process's own, which only more pairs reduce.
SHORTEST_SUSPENDED_SECONDS = 0.3
# Warnings for which the pilot trial is the witness.
_OF_EPOCHS = (caveats.RESTART_NOT_COUNTED, caveats.FIRST_EPOCH_ONLY)
# These speak of the pilot trial's own rate, which the slices replace.
_OF_ITS_OWN_RATE = {
    *caveats.OF_THE_INTERVAL,
    caveats.RARE_STALLS,
    caveats.FEW_ITEMS,
    caveats.NOT_STEADY,
}


class Side(Repetition):
    """A series whose pairing decides when it runs, and when it stops."""

    def __init__(
        self, case: Case, bias_share: float, runner: Runner, observer: Observer, budget: Budget
    ) -> None:
        super().__init__(case, Goal(budget.allowed_seconds), runner, observer, budget)
        # The trials that are in the speed-up: whole ones, or else sliced ones with their windows.
        self.paired: list[Recording] = []
        self.sliced: list[tuple[Recording, Sustained]] = []
        # How far the sliced trials' rate may be from that of unbroken ones.
        self.slicing_share = 0.0
        # Why it has no trials, if that is the other side's doing.
        self.excuse: str | None = None
        self.dropped_its_pilot = False
        self._bias_share = bias_share
        self._plans: dict[Turns, Plan] = {}

    def take_over(self, earlier: Repetition) -> None:
        """If it is of this case, the name apart, its trials stand in for a pilot trial."""
        if replace(earlier.case, name=self.case.name) == self.case:
            self.recordings += earlier.recordings

    def _wants_more(self, rate: Estimate) -> bool:
        return True

    @property
    def pilot(self) -> Recording:
        return self.recordings[0]

    @property
    def seen(self) -> list[Recording]:
        """Every trial of the case, whole or sliced."""
        return [*self.recordings, *self._sliced_recordings]

    @property
    def _sliced_recordings(self) -> list[Recording]:
        return [recording for recording, _ in self.sliced]

    @property
    def failed(self) -> bool:
        return bool(self.failure) and not self.excuse

    @property
    def is_outdated(self) -> bool:
        """Whether its pilot trial filled a cache that it now reads from. A long one costs too much
        to run again, and so does any for a second time."""
        if self.dropped_its_pilot or not self.paired or self.pilot.is_long:
            return False
        return caches.gain(self.pilot, self.paired) is not None

    def drop_pilot(self) -> None:
        self.recordings, self._plans = [], {}
        self.dropped_its_pilot = True

    def plan(self, turns: Turns) -> Plan:
        """Revised while the first trials come in, which tell the source's ways from noise."""
        short = self.paired if turns == "trials" else self.sliced
        if turns in self._plans and len(short) >= REPLAYED_SHORT_TRIALS:
            return self._plans[turns]
        whole, sliced = [each.sizing_part for each in self.recordings], self._sliced_recordings
        if turns == "slices":
            plan = plan_short([*map(_on_core_time, whole), *sliced], SHORTEST_SLICED_SECONDS)
        else:
            # Not by suspended trials, which may begin with full buffers.
            seconds = SHORTEST_TRIAL_SECONDS if turns == "trials" else SHORTEST_SUSPENDED_SECONDS
            plan = plan_short(whole, seconds, self._bias_share)
        self._plans[turns] = plan
        return plan

    @property
    def start_seconds(self) -> float:
        """What a trial takes before its timed part."""
        return median_high(
            each.ready.setup_seconds + each.timeline.first_item_seconds for each in self.seen
        )

    @property
    def missed(self) -> Missed:
        """What the pilot trial met, and the first of the trials in the speed-up did not."""
        short = self._sliced_recordings or self.paired
        return missed_by(short[:REPLAYED_SHORT_TRIALS], self.pilot)

    def result_in_pairs(self) -> Result:
        """That of the trials in the speed-up, and before there are any, that of the pilot trial."""
        whole = self.result()
        if self.excuse:
            return replace(whole, status="skipped", reason=self.excuse)
        if whole.rate is None or not (self.sliced or self.paired):
            return whole
        short = self._of_slices(whole, whole.rate) if self.sliced else self._of_trials(whole)
        return with_missed(short, self.missed)

    def _of_trials(self, whole: Result) -> Result:
        """Short trials meet no restart, and less of the peak, so those come from `whole`."""
        result = reducer.summarise(self.case, self.paired, self._goal, self._caveats)
        result = replace(
            result,
            rate=result.rate and _widened(result.rate, self._bias_share),
            epoch_restart_seconds=result.epoch_restart_seconds or whole.epoch_restart_seconds,
            epoch_records=result.epoch_records or whole.epoch_records,
            covered_seconds=whole.covered_seconds,
            peak_memory_bytes=whole.peak_memory_bytes,
            warnings=[
                *(each for each in result.warnings if each.code not in _OF_EPOCHS),
                *(each for each in whole.warnings if each.code in _OF_EPOCHS),
            ],
        )
        lacking = {key: why for key, why in result.unmeasured.items() if not getattr(result, key)}
        return replace(result, unmeasured=lacking)

    def _of_slices(self, whole: Result, whole_rate: Estimate) -> Result:
        """Only the rate is the slices'. The rest is of the trials that ran unbroken and alone."""
        shared_error = 2 * RESIDUE_SHARE + self.slicing_share
        rate = rate_estimate([found.rate for _, found in self.sliced], shared_error)
        scale = rate.value / whole_rate.value
        return replace(
            whole,
            rate=rate,
            items_per_second=whole.items_per_second and whole.items_per_second * scale,
            bytes_per_second=whole.bytes_per_second and whole.bytes_per_second * scale,
            warnings=[each for each in whole.warnings if each.code not in _OF_ITS_OWN_RATE],
            trials=[trial_record(*each) for each in self.sliced],
        )


def _widened(rate: Estimate, share: float) -> Estimate:
    if not (rate.low and rate.high):
        return rate
    factor = math.exp(math.hypot(math.log(rate.high / rate.value), share))
    return Estimate(rate.value, min(rate.low, rate.value / factor), rate.value * factor)


def _on_core_time(recording: Recording) -> Recording:
    """A whole trial as if it had had a core to itself, which is how slices count their length."""
    window = recording.window
    share = window and per_second(recording.usage.loop_cpu_seconds, recording, window)
    if not share or share >= 1:
        return recording
    timeline = copy.copy(recording.timeline)
    timeline.marks, timeline.epoch_ends = timeline.marks.copy(), timeline.epoch_ends.copy()
    for points in (timeline.marks, timeline.epoch_ends):
        points[:, [SECONDS, WAITED, WAIT]] *= share
    timeline.restart_waits_seconds = [share * each for each in timeline.restart_waits_seconds]
    return replace(recording, timeline=timeline)
