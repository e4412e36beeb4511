"""Compare two cases in pairs of fresh processes, until the answer is known. See docs/method.md."""

import math
import random
from collections.abc import Iterable
from statistics import fmean

from feedrate.agent.case import Case
from feedrate.agent.messages import Ready
from feedrate.model.comparison import Comparison
from feedrate.model.result import Estimate, Result
from feedrate.runners.runner import OutOfTimeError, Runner, TrialFailedError
from feedrate.timing import pair_pauses, pair_slices
from feedrate.timing.observer import Observer
from feedrate.timing.pair_goal import PairGoal
from feedrate.timing.pair_lengths import REPLAYED_TRIALS, ShortPilot
from feedrate.timing.pair_results import memory_change_bytes, sliced_result, with_missed
from feedrate.timing.pair_side import Side
from feedrate.timing.recording import Recording
from feedrate.timing.repeat import Repetition
from feedrate.timing.stats import verdicts
from feedrate.timing.stats.intervals import half_width_share
from feedrate.timing.stats.paired import fewest_pairs
from feedrate.timing.stats.steady import Window
from feedrate.timing.trial_length import Pilot, Plan

# Of the budget, what a pilot that waits for a second pause leaves for the pairs: 9 s by default.
PAIRS_SHARE = 0.15


class Pairing:
    def __init__(
        self,
        baseline: Case,
        candidate: Case,
        goal: PairGoal,
        runner: Runner,
        observer: Observer,
        piloted: Iterable[Repetition] = (),
    ) -> None:
        """The cases need different names.

        `piloted` are repetitions already run. Those of these cases (by equality, the name apart)
        size the trials in place of pilots, and are no part of the speed-up.
        """
        known = list(piloted)
        self._sides = [
            Side(case, goal.budget_seconds, goal.bias_share, runner, observer, known)
            for case in (baseline, candidate)
        ]
        self.spent_seconds = 0.0
        self._goal = goal
        self._runner = runner
        self._observer = observer
        self._order = random.Random()
        self._turns = list(self._sides)
        self._log_ratios: list[float] = []
        self._sliced: list[dict[Side, tuple[Recording, Window]]] = []
        # What each round cost, and how much of that its plans did not foresee.
        self._rounds_seconds: list[float] = []
        self._unplanned_seconds = 0.0
        self._slicing = False
        self._allowed_seconds = goal.budget_seconds

    def run(self) -> None:
        for side in self._sides:
            if not side.recordings:
                self._pilot(side)
        if all(self.readies):
            self._slicing = all(map(pair_slices.can_be_sliced, self._sides))
            self._run_rounds()

    @property
    def is_open(self) -> bool:
        """Whether it ended only for want of time."""
        return all(self.readies) and not self._is_over

    @property
    def met_a_filled_cache(self) -> bool:
        return any(side.has_forgotten for side in self._sides)

    def resume(self, seconds: float) -> None:
        """Go on with an open question for up to this much longer."""
        self._allowed_seconds = self.spent_seconds + seconds
        self._run_rounds()

    def _pilot(self, side: Side) -> None:
        if self._failed:
            side.excuse = "It was not run, as the other side had failed."
            return
        had_its_half = self._left_seconds >= self._goal.budget_seconds / 2
        budget_seconds, cover_share = self._goal.budget_seconds, self._goal.cover_share
        others = sum(not each.recordings for each in self._sides) - 1
        most_seconds = self._left_seconds - (PAIRS_SHARE + others * cover_share) * budget_seconds
        self._run_trial(
            side, ShortPilot(budget_seconds, cover_share * budget_seconds, most_seconds)
        )
        if side.repetition.lacked_time and not had_its_half:
            side.excuse = "The other side left it too little time. Give a longer --budget."

    def _run_rounds(self) -> None:
        while len(self._rounds_seconds) < self._goal.most_pairs and self.is_open:
            # Each two rounds have both orders, so that an edge in going first cancels out.
            if len(self._rounds_seconds) % 2:
                self._turns.reverse()
            else:
                self._order.shuffle(self._turns)
            plans = self._plans(self._slicing)
            planned_seconds, before = _planned_seconds(plans, self._slicing), self.spent_seconds
            if planned_seconds + self._unplanned_seconds > self._left_seconds:
                return
            if self._slicing:
                self._slicing = self._run_slices(plans)
            else:
                self._run_trials(plans)
            self._rounds_seconds.append(self.spent_seconds - before)
            self._unplanned_seconds = max(self._rounds_seconds[-1] - planned_seconds, 0.0)
            self._replace_outdated_pilots()

    def _replace_outdated_pilots(self) -> None:
        """The pairs so far go too, since each had its pilot's restart folded in."""
        for side in [each for each in self._sides if each.is_outdated]:
            side.forget()
            self._log_ratios = []
            for each in self._sides:
                each.paired.clear()
            self._pilot(side)

    @property
    def ready(self) -> Ready | None:
        """What some trial said of its process, the baseline's if it ran."""
        return next(filter(None, self.readies), None)

    @property
    def readies(self) -> list[Ready | None]:
        return [side.recordings[0].ready if side.recordings else None for side in self._sides]

    def results(self) -> list[Result]:
        """The baseline's and the candidate's, also when `run` was interrupted."""
        if self._sliced:
            results = [sliced_result(s, [pair[s] for pair in self._sliced]) for s in self._sides]
        else:
            results = [side.result() for side in self._sides]
        if not self._log_ratios:
            return results
        return list(map(with_missed, results, (side.missed for side in self._sides)))

    def comparison(self) -> Comparison:
        goal, speedup = self._goal, None if self._failed else self._speedup()
        baseline, candidate = self.results()
        return Comparison(
            baseline=baseline.name,
            candidate=candidate.name,
            speedup=speedup,
            verdict=verdicts.verdict(speedup, goal.margin),
            baseline_rate=baseline.rate,
            candidate_rate=candidate.rate,
            design="slices" if self._sliced else "trials",
            pairs=len(self._log_ratios),
            margin=goal.margin,
            max_slowdown=goal.max_slowdown,
            gate=verdicts.gate(speedup, goal.max_slowdown),
            more_seconds=None if self._failed else self._more_seconds(),
            memory_change_bytes=memory_change_bytes(baseline, candidate),
            reason=None if speedup and speedup.low else self._why_no_interval(),
        )

    @property
    def _left_seconds(self) -> float:
        return self._allowed_seconds - self.spent_seconds

    @property
    def _failed(self) -> list[Side]:
        return [side for side in self._sides if side.failed]

    def _speedup(self) -> Estimate | None:
        speedup = self._goal.speedup(self._log_ratios)
        if speedup is None:
            return None
        pilots = [side.recordings[0] for side in self._sides]
        return pair_pauses.corrected(speedup, [side.missed for side in self._sides], pilots)

    @property
    def _is_over(self) -> bool:
        return bool(self._failed) or self._settles(self._speedup()) or self._hangs_on_a_pause

    def _settles(self, speedup: Estimate | None) -> bool:
        is_narrow = speedup and half_width_share(speedup) <= self._goal.half_width_share
        return bool(is_narrow and self._goal.is_answered_by(speedup))

    @property
    def _hangs_on_a_pause(self) -> bool:
        """Whether only a longer pilot would help, and not more pairs."""
        return (
            len(self._log_ratios) >= REPLAYED_TRIALS
            and self._settles(self._goal.speedup(self._log_ratios))
            and not self._settles(self._speedup())
        )

    def _plans(self, slicing: bool) -> dict[Side, Plan]:
        """In the order in which they are to run."""
        return {side: side.plan(slicing) for side in self._turns}

    def _run_trial(self, side: Side, plan: Plan | Pilot) -> Recording | None:
        repetition, count = side.repetition, len(side.recordings)
        # The budget is shared.
        repetition.spent_seconds = before = self._goal.budget_seconds - self._left_seconds
        repetition.run_trial(plan)
        self.spent_seconds += repetition.spent_seconds - before
        return side.recordings[-1] if len(side.recordings) > count else None

    def _run_trials(self, plans: dict[Side, Plan]) -> None:
        recordings, rates = {}, {}
        for side, plan in plans.items():
            recording = self._run_trial(side, plan)
            if not (recording and (found := recording.sustained())):
                return
            recordings[side], rates[side] = recording, found.rate
        for side, recording in recordings.items():
            side.paired.append(recording)
        self._add(rates)

    def _run_slices(self, plans: dict[Side, Plan]) -> bool:
        """Whether to go on with slices. If not, the proof starts again with whole trials."""
        pair = pair_slices.SlicedPair(self._runner, self._order)
        for side in self._sides:
            self._observer.trial_started(side.case, len(side.recordings) + 1, None)
            self._observer.budget_used(side.case, self.spent_seconds / self._allowed_seconds)
        try:
            recordings = pair.run(plans, self._left_seconds)
        except OutOfTimeError as late:
            self.spent_seconds = self._allowed_seconds
            pair.latest.repetition.judge_silence(late, None)
            return True
        except (TrialFailedError, pair_slices.UnsoundSlicesError):
            # A source may mind a second copy of itself. If it is at fault, it fails alone too.
            self.spent_seconds += pair.spent_seconds
            self._log_ratios, self._sliced = [], []
            for side in self._sides:
                side.sliced.clear()
            return False
        self.spent_seconds += pair.spent_seconds
        if windows := pair_slices.common_windows(recordings):
            for side in self._sides:
                side.sliced.append(recordings[side])
                self._observer.interval(side.case, windows[side].seconds, windows[side].rate, {})
            self._sliced.append({side: (recordings[side], windows[side]) for side in windows})
            self._add({side: window.rate for side, window in windows.items()})
        return True

    def _add(self, rates: dict[Side, float]) -> None:
        baseline, candidate = self._sides
        self._log_ratios.append(math.log(rates[candidate] / rates[baseline]))

    def _more_seconds(self) -> float | None:
        if self._hangs_on_a_pause:
            return self._goal.budget_seconds
        if not all(self.readies) or not (pairs := self._goal.more_pairs(self._log_ratios)):
            return None
        recent = self._rounds_seconds[-5:] or [_planned_seconds(self._plans(False), False)]
        return pairs * fmean(recent)

    def _why_no_interval(self) -> str:
        if self._failed:
            return f"{self._failed[0].case.name} failed."
        for side in self._sides:
            if not side.recordings:
                return f"{side.case.name} has no rate. {side.result().reason}"
        fewest = fewest_pairs(self._goal.false_alarm_rate)
        return f"An interval needs {fewest} pairs of trials, and {len(self._log_ratios)} had ended."


def _planned_seconds(plans: dict[Side, Plan], slicing: bool) -> float:
    seconds = [plan.seconds for plan in plans.values()]
    timed_seconds = 2 * max(seconds) if slicing else sum(seconds)
    return timed_seconds + sum(side.start_seconds() for side in plans)
