"""Where a change is timed. Here that is in trials of copies; `job_bench` is the job's own loop."""

import math
from typing import Literal, Protocol

from feedrate.diagnosis.fixes import Change
from feedrate.diagnosis.trials import Trials
from feedrate.model.comparison import Comparison
from feedrate.model.result import Result
from feedrate.runners.runner import TrialFailedError
from feedrate.timing.observer import Observer
from feedrate.timing.pair_goal import PairGoal
from feedrate.timing.pairing import Pairing
from feedrate.timing.pilot import ShortPilot
from feedrate.timing.repetition import Repetition
from feedrate.timing.trial_plan import BIAS_SHARE, plan_short

# Of the budget: what sizes a change's first trial, at a twentieth to a sixth of it.
PILOT_SHARE = 0.35
# Short enough that the default budget has room for a second look at every change.
SECOND_LOOK_SECONDS = 0.7
# Once a gain is certain, its proof goes on until the interval is this narrow each way. Nobody needs
# to know one of more than five times so well.
HALF_WIDTH_SHARE = 0.2
# The larger a gain, the rougher and shorter the trials that can prove it, up to this error.
MOST_BIAS_SHARE = 0.08
# The last pair may take longer than planned, by about this much of the budget.
SPARE_SHARE = 0.04

_FILLED_CACHE = (
    "The pipeline became far faster as it ran, as when a cache on disk or in memory is filled. "
    "The fix was tried after that; the rest may hold only for a first epoch."
)


class Arm(Protocol):
    """One arm of the experiment: the pipeline under some settings, and its trials so far."""

    @property
    def failure(self) -> TrialFailedError | None: ...

    @property
    def spent_seconds(self) -> float: ...

    def result(self) -> Result:
        """With its stall share."""

    def look_again(self) -> None: ...


class Pairs(Protocol):
    """A change against the baseline, in fresh pairs. It can be read before `run` has ended."""

    @property
    def failure(self) -> TrialFailedError | None: ...

    @property
    def notes(self) -> list[str]: ...

    @property
    def ended_by(self) -> str:
        """What has stopped them, if the answer is still open."""

    def run(self) -> None: ...

    def results(self) -> list[Result]:
        """The baseline's, and the change's with its stall share."""

    def comparison(self) -> Comparison: ...


class Bench(Protocol):
    @property
    def measured_in(self) -> Literal["training", "copy"]: ...

    @property
    def observer(self) -> Observer: ...

    @property
    def budget_seconds(self) -> float: ...

    @property
    def left_seconds(self) -> float: ...

    @property
    def baseline(self) -> Arm: ...

    def could_harm(self, change: Change) -> bool:
        """If so, its records are checked before it runs."""

    def first_look(self, change: Change) -> Arm:
        """Raises UsageError for a change that does not fit the pipeline."""

    def pair(self, arm: Arm, gain: float) -> Pairs: ...


class CopyBench:
    measured_in: Literal["copy"] = "copy"

    def __init__(self, trials: Trials, baseline: Repetition) -> None:
        self.observer, self.budget_seconds = trials.observer, trials.budget_seconds
        self.baseline = _Copy(trials, baseline)
        # What a proof leaves for a look at the next cause, once it has its answer.
        self.kept_seconds = 0.0
        self._trials = trials
        first = baseline.recordings[0]
        start_seconds = first.ready.setup_seconds + first.timeline.first_item_seconds
        self._pilot_seconds = PILOT_SHARE * trials.budget_seconds + 5 * start_seconds

    @property
    def left_seconds(self) -> float:
        return self._trials.left_seconds

    def could_harm(self, change: Change) -> bool:
        return False

    def first_look(self, change: Change) -> Arm:
        trials, pilot = self._trials, ShortPilot(self._pilot_seconds)
        case = trials.variant(change.settings)
        return _Copy(trials, trials.repeat(case, trials.seconds(PILOT_SHARE), pilot))

    def pair(self, arm: Arm, gain: float) -> Pairs:
        assert isinstance(arm, _Copy)
        goal = goal_for(
            gain, self.left_seconds - SPARE_SHARE * self.budget_seconds - self.kept_seconds
        )
        pairing = self._trials.pair(self.baseline.repetition, arm.repetition, goal)
        return _CopyPairs(self._trials, pairing)


def goal_for(gain: float, seconds: float, half_width_share: float = HALF_WIDTH_SHARE) -> PairGoal:
    # It passes HALF_WIDTH_SHARE at a gain of five.
    rough_share = math.log(gain) / 8
    return PairGoal(
        max(seconds, 0.0),
        half_width_share=max(rough_share, half_width_share),
        bias_share=min(max(rough_share, BIAS_SHARE), MOST_BIAS_SHARE),
    )


class _Copy:
    def __init__(self, trials: Trials, repetition: Repetition) -> None:
        self.repetition, self._trials = repetition, trials

    @property
    def failure(self) -> TrialFailedError | None:
        return self.repetition.failure

    @property
    def spent_seconds(self) -> float:
        return self.repetition.spent_seconds

    def result(self) -> Result:
        return self._trials.with_stall(self.repetition.result())

    def look_again(self) -> None:
        if not self.failure:
            self.repetition.run_trial(plan_short(self.repetition.recordings, SECOND_LOOK_SECONDS))


class _CopyPairs:
    ended_by = "the budget ended"

    def __init__(self, trials: Trials, pairing: Pairing) -> None:
        self._trials, self._pairing = trials, pairing

    @property
    def failure(self) -> TrialFailedError | None:
        return self._pairing.candidate_failure

    @property
    def notes(self) -> list[str]:
        return [_FILLED_CACHE] if self._pairing.met_a_filled_cache else []

    def run(self) -> None:
        trials, pairing = self._trials, self._pairing
        pairing.run()
        seconds = trials.left_seconds - SPARE_SHARE * trials.budget_seconds
        if pairing.is_open and pairing.comparison().verdict == "inconclusive" and seconds > 0:
            pairing.resume(seconds)

    def results(self) -> list[Result]:
        baseline, fixed = self._pairing.results()
        return [baseline, self._trials.with_stall(fixed)]

    def comparison(self) -> Comparison:
        return self._pairing.comparison()
