"""The series of trials of a case on many ranks. Each trial is a round, in which all run at once."""

import contextlib
from collections.abc import Sequence

from feedrate.agent.errors import CaseSkippedError, FeedrateError
from feedrate.agent.timeline.marks import Go, Length
from feedrate.cluster import totals
from feedrate.cluster.cluster_runner import NodeLostError
from feedrate.cluster.common_window import Round, RunningRound
from feedrate.cluster.rank_groups import RankGroup
from feedrate.model.cluster import Spread
from feedrate.model.result import Caveat, Estimate, Result
from feedrate.runners.runner import OutOfTimeError, Runner, RunningTrial, TrialFailedError
from feedrate.timing.goal import Goal
from feedrate.timing.missed_pauses import missed_by
from feedrate.timing.observer import Observer
from feedrate.timing.pilot import Pilot
from feedrate.timing.recording import Recording
from feedrate.timing.series import TrialSeries, interleave, stacks_of
from feedrate.timing.trial_plan import Plan, plan_next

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


class Rounds(TrialSeries):
    def __init__(self, group: RankGroup, goal: Goal, runner: Runner, observer: Observer) -> None:
        super().__init__(group.case, goal, runner, observer)
        self.group = group
        self.rounds: list[Round] = []
        # The nodes whose loss has failed a case. Cases that are interleaved share this.
        self.lost_nodes: set[int] = set()
        self._tick_seconds = max(self._tick_seconds, group.ranks / MOST_CHUNKS_PER_SECOND)
        # Each rank's recording of the first round, and the plan that they gave for the others.
        self._pilots: list[Recording] = []
        self._plan: Plan | None = None

    @property
    def trial_count(self) -> int:
        return len(self.rounds)

    def check(self) -> None:
        """Only build the pipelines, to raise what a node lacks. Other failures await a round."""
        failures = TrialFailedError, OutOfTimeError, CaseSkippedError
        with contextlib.suppress(*failures), contextlib.ExitStack() as stack:
            self._start(stack)

    def outcome(self) -> tuple[Result, Spread | None]:
        so_far = spread = None
        if self.rounds:
            so_far, spread = totals.summarise(self.group, self.rounds, self._goal, self._caveats)
        return self._unless_failed(so_far, self.group.settings), None if self.failure else spread

    def _estimate(self) -> Estimate:
        return totals.estimate(self.rounds)

    def _later_plan(self) -> Plan:
        assert self._plan is not None
        return self._plan

    @property
    def _limit_seconds(self) -> float:
        """Ranks take longer to pause than a trial on this machine does."""
        left_seconds = self._budget.left_seconds
        return left_seconds - min(2 * self._tick_seconds + ORDER_SECONDS, left_seconds / 4)

    def _start(self, stack: contextlib.ExitStack) -> RunningRound:
        left_seconds = self._budget.left_seconds
        starts = (self._runner.start(case, left_seconds) for case in self.group.cases())
        trials = [stack.enter_context(start) for start in starts]
        return RunningRound(trials, _prepared(trials, self.case.step_seconds or 0.0))

    def _run(self, plan: Plan | Pilot) -> None:
        try:
            with contextlib.ExitStack() as stack:
                running = self._start(stack)
                self._time(running, plan)
                spent_seconds = max(trial.spent_seconds for trial in running.trials)
        except OutOfTimeError as late:  # before every rank was ready
            self._end_early(late, ran_on=False)
        except NodeLostError as loss:
            self._end_with(loss)
        else:
            self._budget.spent_seconds += spent_seconds
            self._keep(running, plan, spent_seconds)

    def _time(self, running: RunningRound, plan: Plan | Pilot) -> None:
        goal, limit_seconds = self._goal, self._limit_seconds
        until = (
            _PilotRound(running, plan, goal.budget_seconds, limit_seconds)
            if isinstance(plan, Pilot)
            else plan
        )

        def has_enough(rank: int, shared_seconds: float) -> bool:
            spent_seconds = running.trials[rank].spent_seconds
            if rank == 0:
                self._show_progress(spent_seconds)
            if spent_seconds >= limit_seconds and shared_seconds > 0:
                for each in running.recordings:
                    each.cut_short = True
                return True
            if isinstance(until, _PilotRound):
                return until.has_enough(rank, spent_seconds, shared_seconds)
            return not goal.length and shared_seconds >= until.seconds

        running.run(Go(goal.length or Length(), self._tick_seconds), has_enough)

    def _keep(self, running: RunningRound, plan: Plan | Pilot, spent_seconds: float) -> None:
        measured, first = running.measured(), running.recordings[0]
        self._pilots = self._pilots or running.recordings
        if measured and self._is_whole(running, plan):
            for recording, pilot in zip(measured.recordings, self._pilots, strict=True):
                recording.missed = missed_by([recording], pilot)
            self.rounds.append(measured)
        if running.late or not measured:
            self._end_early(running.late, first.runs_on)
            return
        self._overhead_seconds = spent_seconds - running.shared_seconds
        self._plan = self._plan or self._plan_after(running)

    def _is_whole(self, running: RunningRound, plan: Plan | Pilot) -> bool:
        """Part of a later round counts only if it was measured as the others were."""
        if not self.rounds or not running.recordings[0].cut_short:
            return True
        assert isinstance(plan, Plan)
        return self._counts_though_cut_short(plan, running.shared_seconds)

    def _plan_after(self, first: RunningRound) -> Plan:
        """Its seconds are those for which the ranks run together."""
        if length := self._goal.length:
            return Plan(length, max(each.timeline.timed_seconds for each in first.recordings))
        budget_seconds = self._goal.budget_seconds
        stride = max(len(first.recordings) // PLANNING_RANKS, 1)
        sample = [each.sizing_part for each in first.recordings[::stride]]
        # A tenth more, since a plan may end on the very end of an epoch.
        seconds = 1.1 * max(plan_next([each], budget_seconds).seconds for each in sample)
        if first.recordings[0].runs_on:  # it has left little time
            seconds = min(seconds, self._limit_seconds)
        seconds = max(min(seconds, first.shared_seconds), SHORTEST_ROUND_SHARE * budget_seconds)
        return Plan(Length(seconds=seconds), seconds)

    def _end_early(self, late: OutOfTimeError | None, ran_on: bool) -> None:
        """Some rank gave no rate, or was waiting when the budget ended. The stacks name it."""
        self.done, budget_seconds = True, self._goal.budget_seconds
        if late and self._fail_if_hung(late, is_unended_pause=ran_on):
            return
        if not self.rounds:
            self.failure = TrialFailedError(
                f"Some rank delivered too little within the {budget_seconds:g} s budget to give "
                f"a rate. Make the trials or the --budget longer.{stacks_of(late)}"
            )
        elif late and late.silent_seconds >= SHORTEST_ROUND_SHARE * budget_seconds:
            message = (
                f"A rank gave no item for the last {late.silent_seconds:.1f} s, which is not in "
                f"the rate. It may hang at times.{stacks_of(late)}"
            )
            self._caveats.append(Caveat("possible-hang", message))

    def _end_with(self, loss: NodeLostError) -> None:
        """A loss fails the first case that meets it. The others keep the rounds that they had."""
        self.done = True
        if loss.node in self.lost_nodes and self.rounds:
            message = f"This case ended early. The figures are of the trials until then. {loss}"
            self._caveats.append(Caveat("node-lost", message))
        else:
            self.failure = loss
        self.lost_nodes.add(loss.node)


class _PilotRound:
    """Says when the first round has seen enough.

    That is once nearly every rank could size its later trials and, unless all have ended an epoch,
    they have run on together for as long as `whole` is to cover.
    """

    def __init__(
        self, running: RunningRound, whole: Pilot, budget_seconds: float, limit_seconds: float
    ) -> None:
        self._recordings = running.recordings
        self._whole = whole
        self._shortest_seconds = SHORTEST_ROUND_SHARE * budget_seconds
        ranks = range(len(self._recordings))
        self._unsettled = {rank: Pilot(budget_seconds, limit_seconds) for rank in ranks}

    def has_enough(self, rank: int, spent_seconds: float, shared_seconds: float) -> bool:
        recording = self._recordings[rank]
        if not recording.runs_on:
            if not self._are_settled(rank, spent_seconds):
                return False
            if shared_seconds < self._shortest_seconds:
                return False
            if self._all_ended_an_epoch:
                return True
            for each in self._recordings:
                each.runs_on, each.sizing_seconds = True, each.timeline.seconds
        return (
            shared_seconds >= self._whole.cover_seconds
            or self._whole.must_leave_room(recording, spent_seconds, SHORTEST_ROUND_SHARE)
            or self._all_ended_an_epoch
        )

    def _are_settled(self, rank: int, spent_seconds: float) -> bool:
        pilot, ranks = self._unsettled.get(rank), len(self._recordings)
        if pilot and pilot.has_enough(self._recordings[rank], spent_seconds):
            del self._unsettled[rank]
        return ranks - len(self._unsettled) >= SETTLED_SHARE * ranks

    @property
    def _all_ended_an_epoch(self) -> bool:
        return all(each.timeline.epochs for each in self._recordings)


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
    ordered = sorted(cases, key=lambda each: -each.group.nodes)
    for each in ordered:
        each.lost_nodes = ordered[0].lost_nodes
    # Another engine needs other packages.
    widest = {each.case.process: each for each in reversed(ordered)}
    for each in widest.values():
        if each is not ordered[0]:
            each.check()
    interleave(ordered)
