"""One side of a paired experiment: its piloting, the length of its trials, and its result."""

import copy
import math
from dataclasses import replace
from statistics import median_high

from feedrate.agent.case import Case
from feedrate.model.result import Estimate, Result
from feedrate.runners.runner import Runner
from feedrate.timing import first_read, reducer
from feedrate.timing.caveats import FIRST_EPOCH_ONLY, RESTART_NOT_COUNTED
from feedrate.timing.observer import Observer
from feedrate.timing.pair_lengths import REPLAYED_TRIALS, plan_short
from feedrate.timing.pair_pauses import Missed, missed_by
from feedrate.timing.recording import Recording
from feedrate.timing.repeat import Goal, Repetition
from feedrate.timing.timeline import SECONDS, WAIT, WAITED
from feedrate.timing.trial_length import Plan
from feedrate.timing.trial_record import per_second

# Starting a process takes a fraction of these, and the machine's speed changes within a second.
SHORTEST_TRIAL_SECONDS = 0.25
SHORTEST_SLICED_SECONDS = 0.1
# Warnings for which the pilot is the witness.
_OF_EPOCHS = (RESTART_NOT_COUNTED, FIRST_EPOCH_ONLY)


class Side:
    def __init__(
        self,
        case: Case,
        budget_seconds: float,
        bias_share: float,
        runner: Runner,
        observer: Observer,
        piloted: list[Repetition],
    ) -> None:
        self.case = case
        self._bias_share = bias_share
        # The pairing decides when to stop, so this goal is never met.
        endless = Goal(budget_seconds, half_width_share=0.0, most_trials=10**6)
        self.repetition = Repetition(case, endless, runner, observer)
        for each in piloted:
            if replace(each.case, name=case.name) == case:
                self.repetition.recordings += each.recordings
        # The whole trials that are in the proof.
        self.paired: list[Recording] = []
        self.sliced: list[Recording] = []
        self._plans: dict[bool, Plan] = {}
        # Why it has no trials, if that is the other side's doing.
        self.excuse: str | None = None
        self.has_forgotten = False

    @property
    def recordings(self) -> list[Recording]:
        """All that was seen of the case, the pilot first. They size the next trial."""
        return [*self.repetition.recordings, *self.sliced]

    @property
    def failed(self) -> bool:
        return bool(self.repetition.failure) and not self.excuse

    @property
    def is_outdated(self) -> bool:
        """Whether its pilot filled a cache that it now reads from. A long one costs too much to
        run again, and so does any for a second time."""
        if self.has_forgotten or not self.paired or self.recordings[0].is_long:
            return False
        return first_read.gain(self.recordings[0], self.paired) is not None

    def forget(self) -> None:
        self.repetition.recordings, self.sliced, self._plans = [], [], {}
        self.has_forgotten = True

    def plan(self, slicing: bool) -> Plan:
        """Revised while the first trials come in, which tell the source's ways from noise."""
        trials = len(self.paired) + len(self.sliced)
        if slicing in self._plans and trials >= REPLAYED_TRIALS:
            return self._plans[slicing]
        whole = [each.piloted for each in self.repetition.recordings]
        if slicing:
            plan = plan_short([*map(_on_core_time, whole), *self.sliced], SHORTEST_SLICED_SECONDS)
        else:
            plan = plan_short([*whole, *self.sliced], SHORTEST_TRIAL_SECONDS, self._bias_share)
        self._plans[slicing] = plan
        return plan

    @property
    def missed(self) -> Missed:
        """What the pilot met, and the first of the trials that are in the proof did not."""
        return missed_by((self.sliced or self.paired)[:REPLAYED_TRIALS], self.recordings[0])

    def start_seconds(self) -> float:
        """What a trial takes before its timed part."""
        return median_high(
            each.ready.setup_seconds + each.timeline.first_item_seconds for each in self.recordings
        )

    def result(self) -> Result:
        """That of the paired trials, and before there are any, that of the piloting."""
        whole = self.repetition.result()
        if self.excuse:
            return replace(whole, status="skipped", reason=self.excuse)
        if whole.status != "ok" or not self.paired:
            return whole
        result = reducer.summarise(self.case, self.paired, None, self.repetition.caveats)
        # Short trials meet no restart, and less of the peak.
        restart_seconds = result.epoch_restart_seconds or whole.epoch_restart_seconds
        result = replace(
            result,
            rate=result.rate and _widened(result.rate, self._bias_share),
            epoch_restart_seconds=restart_seconds,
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
