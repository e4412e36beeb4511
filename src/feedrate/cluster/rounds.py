"""Repeat the rounds of cases that run on many ranks, as `repeat` and `sweep` do for one."""

import contextlib
import random
from collections.abc import Callable, Sequence

from feedrate.agent.errors import CaseSkippedError, FeedrateError
from feedrate.agent.timeline.marks import Go, Length
from feedrate.cluster import totals
from feedrate.cluster.ranks import Gang
from feedrate.cluster.round import Race, Round
from feedrate.model.cluster import Spread
from feedrate.model.result import Caveat, Result
from feedrate.runners.runner import (
    NodeLostError,
    OutOfTimeError,
    Runner,
    RunningTrial,
    TrialFailedError,
)
from feedrate.timing import reducer
from feedrate.timing.observer import Observer
from feedrate.timing.pair_pauses import missed_by
from feedrate.timing.recording import Recording
from feedrate.timing.repeat import ENOUGH_SHARE, HANG_SHARE, UNENDED_PAUSE_SHARE, Goal
from feedrate.timing.stats.intervals import half_width_share
from feedrate.timing.trial_length import COVER_SHARE, Pilot, plan_next
from feedrate.timing.trial_run import tick_seconds

# Ticks grow with the ranks, so that the controller gets no more chunks than this.
MOST_CHUNKS_PER_SECOND = 500
# Among many ranks, noise always leaves a few looking unsettled.
SETTLED_SHARE = 0.9
# Ranks that share storage take longer to settle than one alone, so a round has this much budget.
SHORTEST_ROUND_SHARE = 0.15
PLANNING_RANKS = 16
# An order reaches a node within this time, and the trial then pauses at its next tick.
ORDER_SECONDS = 0.2
RANKS_NAMED = 8


class Rounds:
    def __init__(self, gang: Gang, goal: Goal, runner: Runner, observer: Observer) -> None:
        self.gang = gang
        self.rounds: list[Round] = []
        self.done = False
        self._goal, self._runner, self._observer = goal, runner, observer
        self._tick_seconds = max(
            tick_seconds(goal.budget_seconds), gang.ranks / MOST_CHUNKS_PER_SECOND
        )
        self._spent_seconds = 0.0
        # How long the ranks run together, once the first round has shown what is needed.
        self._seconds: float | None = None
        # Each rank's recording of the first round.
        self._firsts: list[Recording] = []
        self._failure: str | None = None
        self._skipped: str | None = None
        self._caveats: list[Caveat] = []

    def check(self) -> None:
        """Only build the pipelines, to raise what a node lacks. Other failures await a round."""
        failures = TrialFailedError, OutOfTimeError, CaseSkippedError
        with contextlib.suppress(*failures), contextlib.ExitStack() as running:
            _prepared(self._start(running), 0.0)

    def run_round(self, losses: set[str]) -> None:
        """`losses` are those that have failed a case. Other cases keep the rounds they had."""
        estimate = totals.estimate(self.rounds) if self.rounds else None
        self._observer.trial_started(self.gang.case, len(self.rounds) + 1, estimate)
        self.done = True
        try:
            self.done = not self._run()
        except NodeLostError as error:
            if str(error) in losses and self.rounds:
                message = f"The figures are of the trials until then. {error}"
                self._caveats.append(Caveat("node-lost", f"This case ended early. {message}"))
            else:
                self._failure = str(error)
            losses.add(str(error))
        except TrialFailedError as error:
            self._failure = str(error)
        except CaseSkippedError as error:
            self._skipped = str(error)
        if self.done:
            self._observer.budget_used(self.gang.case, 1.0)

    def outcome(self) -> tuple[Result, Spread | None]:
        result = spread = None
        if self.rounds:
            result, spread = totals.summarise(
                self.gang, self.rounds, self._goal.length, self._caveats
            )
        if result and not self._failure:
            return result, spread
        name, settings = self.gang.case.name, self.gang.settings
        return reducer.unfinished(name, settings, self._failure, self._skipped, result), None

    @property
    def _limit_seconds(self) -> float:
        """When to ask the ranks to pause, so that they have done so by the end of the budget."""
        left_seconds = self._goal.budget_seconds - self._spent_seconds
        return left_seconds - min(2 * self._tick_seconds + ORDER_SECONDS, left_seconds / 4)

    def _start(self, running: contextlib.ExitStack) -> list[RunningTrial]:
        left_seconds = self._goal.budget_seconds - self._spent_seconds
        starts = (self._runner.start(case, left_seconds) for case in self.gang.cases())
        return [running.enter_context(start) for start in starts]

    def _run(self) -> bool:
        """Whether another round is wanted."""
        goal, step_seconds = self._goal, self.gang.case.step_seconds or 0.0
        with contextlib.ExitStack() as running:
            trials = self._start(running)
            try:
                race = Race(trials, _prepared(trials, step_seconds))
            except OutOfTimeError as late:
                self._judge(late)
                return False
            race.run(Go(goal.length or Length(), self._tick_seconds), self._referee(race))
            spent_seconds = max(trial.spent_seconds for trial in trials)
        self._spent_seconds += spent_seconds
        measured = race.measured()
        self._firsts = self._firsts or race.recordings
        if measured and self._is_whole(race):
            for recording, first in zip(measured.recordings, self._firsts, strict=True):
                recording.missed = missed_by([recording], first)
            self.rounds.append(measured)
        if race.late or not measured:
            self._judge(race.late, race.recordings[0].runs_on)
            return False
        self._seconds = self._seconds or self._planned_seconds(race)
        count, width = len(self.rounds), half_width_share(totals.estimate(self.rounds))
        if count >= goal.most_trials or (
            count >= goal.fewest_trials and width < goal.half_width_share
        ):
            return False
        needed_seconds = (1 if goal.length else ENOUGH_SHARE) * self._seconds
        return spent_seconds - race.shared_seconds + needed_seconds <= self._limit_seconds

    def _referee(self, race: Race) -> Callable[[int, float], bool]:
        budget_seconds, limit_seconds = self._goal.budget_seconds, self._limit_seconds
        pilots = {rank: Pilot(budget_seconds, limit_seconds) for rank in range(self.gang.ranks)}
        cover_seconds = COVER_SHARE * budget_seconds

        def has_enough(rank: int, shared_seconds: float) -> bool:
            spent_seconds, recording = race.trials[rank].spent_seconds, race.recordings[rank]
            if rank == 0:
                share = (self._spent_seconds + spent_seconds) / budget_seconds
                self._observer.budget_used(self.gang.case, min(share, 1.0))
            if spent_seconds >= limit_seconds and shared_seconds > 0:
                for each in race.recordings:
                    each.cut_short = True
                return True
            if self._goal.length or self._seconds:
                return not self._goal.length and shared_seconds >= (self._seconds or 0.0)
            if not recording.runs_on:
                if rank in pilots and pilots[rank].has_enough(recording, spent_seconds):
                    del pilots[rank]
                settled = self.gang.ranks - len(pilots) >= SETTLED_SHARE * self.gang.ranks
                if not settled or shared_seconds < SHORTEST_ROUND_SHARE * budget_seconds:
                    return False
                if _has_ended_an_epoch(race):
                    return True
                for each in race.recordings:
                    each.runs_on, each.piloted_seconds = True, each.timeline.seconds
            # Where the ranks are slow to start, there must still be time for a second round.
            start_seconds = spent_seconds - recording.timeline.timed_seconds
            next_seconds = start_seconds + SHORTEST_ROUND_SHARE * budget_seconds
            is_late = spent_seconds >= max(cover_seconds, limit_seconds - next_seconds)
            return shared_seconds >= cover_seconds or is_late or _has_ended_an_epoch(race)

        return has_enough

    def _planned_seconds(self, race: Race) -> float:
        if self._goal.length:
            return max(each.timeline.timed_seconds for each in race.recordings)
        budget_seconds = self._goal.budget_seconds
        stride = max(len(race.recordings) // PLANNING_RANKS, 1)
        sample = [each.piloted for each in race.recordings[::stride]]
        # A tenth more, since a plan may end on the very end of an epoch.
        needed_seconds = 1.1 * max(plan_next([each], budget_seconds).seconds for each in sample)
        if race.recordings[0].runs_on:  # it has left little time
            needed_seconds = min(needed_seconds, self._limit_seconds)
        return max(min(needed_seconds, race.shared_seconds), SHORTEST_ROUND_SHARE * budget_seconds)

    def _is_whole(self, race: Race) -> bool:
        """Part of a later round counts only if it was measured as the others were."""
        if not self._seconds or not race.recordings[0].cut_short:
            return True
        return not self._goal.length and race.shared_seconds >= ENOUGH_SHARE * self._seconds

    def _judge(self, late: OutOfTimeError | None, ran_on: bool = False) -> None:
        budget_seconds = self._goal.budget_seconds
        silent_seconds, stacks = (late.silent_seconds, f"\n\n{late.stacks}") if late else (0.0, "")
        silence = f"A rank gave no item for the last {silent_seconds:.1f} s"
        if silent_seconds >= (UNENDED_PAUSE_SHARE if ran_on else HANG_SHARE) * budget_seconds:
            self._failure = (
                f"{silence} of the {budget_seconds:g} s budget, so its pipeline seems to hang. "
                f"If it is only slow, a longer --budget may help.{stacks}"
            )
        elif not self.rounds:
            self._failure = (
                f"Some rank delivered too little within the {budget_seconds:g} s budget to give "
                f"a rate. Make the trials or the --budget longer.{stacks}"
            )
        elif silent_seconds >= SHORTEST_ROUND_SHARE * budget_seconds:
            message = f"{silence}, which is not in the rate. It may hang at times.{stacks}"
            self._caveats.append(Caveat("possible-hang", message))


def _has_ended_an_epoch(race: Race) -> bool:
    return all(each.timeline.epochs for each in race.recordings)


def _prepared(trials: Sequence[RunningTrial], step_seconds: float) -> list[Recording]:
    """Wait for every rank, so that all the nodes which lack something are named at once."""
    recordings, errors, late = [], [], None
    for trial in trials:
        try:
            recordings.append(Recording(trial.prepare(), step_seconds))
        except NodeLostError:
            raise
        except (FeedrateError, TrialFailedError) as error:
            errors.append(error)
        except OutOfTimeError as error:  # it may be waiting for a rank that has failed
            late = late or error
    if late and not errors:
        raise late
    if not errors:
        return recordings
    places = [str(error).partition("\n")[0].rstrip(":") for error in errors[1:]]
    lines = [f"Also failed: {place}" for place in places[:RANKS_NAMED]]
    if len(places) > RANKS_NAMED:
        lines.append(f"And {len(places) - RANKS_NAMED} more.")
    raise type(errors[0])("\n".join([str(errors[0]), *lines]))


def run_interleaved(cases: Sequence[Rounds]) -> None:
    """The widest case goes first, so that every node is checked before anything is measured."""
    order = random.Random()
    losses: set[str] = set()
    waiting = sorted(cases, key=lambda each: -each.gang.nodes)
    # Another engine needs other packages.
    widest = {each.gang.case.process: each for each in reversed(waiting)}
    for rounds in widest.values():
        if rounds is not waiting[0]:
            rounds.check()
    while waiting:
        for rounds in waiting:
            rounds.run_round(losses)
        waiting = [each for each in waiting if not each.done]
        order.shuffle(waiting)
