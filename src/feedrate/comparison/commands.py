"""Compare two training commands by running them in turns. See docs/compare.md.

Each first runs untimed. That fills the caches, gives its records' fingerprints, and shows which
stretch of it to time.
"""

import logging
import math
import random
import re
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import Any

import numpy as np

from feedrate.agent.errors import FeedrateError, UsageError
from feedrate.agent.record_check.digest import Digest
from feedrate.comparison import confounders, records
from feedrate.comparison.command_run import (
    Command,
    CommandFailedError,
    CommandRun,
    Order,
    Place,
    run_command,
)
from feedrate.comparison.job_rate import Arrivals, Rate, Reach, Stretch, stretch_of
from feedrate.comparison.sides import names_apart
from feedrate.jobs import loader_name
from feedrate.jobs.watched_job import PATIENCE_SECONDS
from feedrate.model import figures
from feedrate.model.comparison import Compared, Comparison
from feedrate.model.measured import Ending
from feedrate.model.result import Caveat, Result, Series, Trial
from feedrate.model.run import Machine, Run
from feedrate.model.secrets.redaction import redact_command
from feedrate.runners.machine import describe_machine
from feedrate.timing import intervals
from feedrate.timing.observer import Observer
from feedrate.timing.pair_goal import PairGoal
from feedrate.timing.pairing import memory_change_bytes

# Three would give an interval. Four have each order twice.
FEWEST_PAIRS = 4
# Shares of the budget. The untimed runs and the fewest pairs fit in it, even if all are as long as
# the first. Where shorter runs do, more pairs give a narrower interval.
FIRST_RUN_SHARE = 0.1
TIMED_SHARE = 1 / 30
# In budgets: the time with start-ups, after which no more than the fewest pairs are run. A default
# budget is also stretched this far so that both sides' epochs end.
MOST_BUDGETS = 3
# Of each run's course, in the run file.
SERIES_POINTS = 100

_NOTICE = (
    "feedrate: Both commands run for real, several times each, and write whatever files they "
    "write. Each run is ended between two steps."
)
_NO_EPOCH = Caveat(
    "no-epoch",
    "The timed part of a run held no end of an epoch, so restarts and any validation between "
    "epochs are not in the speed-up. They are if a second epoch begins within a tenth of --budget.",
)
_FIRST_EPOCH = Caveat(
    "first-epoch",
    "Most of the timed part of a run was its first epoch, so a cache that this fills has not paid "
    "off in the speed-up. It has if two epochs end within a tenth of --budget.",
)
_ONLY_WATCH = "`feedrate watch` gives it"

_log = logging.getLogger("feedrate")


def commands_of(
    texts: Sequence[Any], envs: Sequence[Mapping[str, str]], loaders: Sequence[str]
) -> list[Command]:
    """One text or loader is that of both sides."""
    if len(loaders) > 2:
        raise UsageError("Give --loader once for both commands, or twice, the baseline's first.")
    for loader in loaders:
        loader_name.target_of(loader)
    for text in texts:
        if not isinstance(text, str) or not text.strip() or "\0" in text:
            raise UsageError(
                "--commands takes each command as one quoted string, as in: --commands "
                '"python old.py" "python new.py"'
            )
        if re.search(r"\bPYTHONPATH=", text) and not re.search(r"\$\{?PYTHONPATH", text):
            raise UsageError(
                "A command that replaces PYTHONPATH keeps the hook out. Write "
                "PYTHONPATH=DIR:$PYTHONPATH within single quotes, or use --env PYTHONPATH=DIR "
                "and --candidate-env PYTHONPATH=DIR."
            )
    names = names_apart([(redact_command(texts[n]), dict(envs[n])) for n in (0, -1)])
    return [Command(names[n], texts[n], envs[n], loaders[n] if loaders else None) for n in (0, -1)]


class _OutOfTimeError(Exception):
    """A budget that the user gave has ended."""


@dataclass
class _Side:
    role: str
    command: Command
    # The longest of its untimed runs.
    first: CommandRun | None = None
    stretch: Stretch | None = None
    paired: list[tuple[CommandRun, Rate]] = field(default_factory=list)
    failure: str | None = None

    @property
    def seen(self) -> Arrivals:
        assert self.first is not None
        return self.first.arrivals

    @property
    def edge_share(self) -> float:
        """A pause that only some runs had is noise, which the pairs' spread shows."""
        return min((rate.edge_share for _, rate in self.paired), default=0.0)


class CommandPairs:
    """Its results are valid at any time."""

    def __init__(
        self,
        commands: Sequence[Command],
        goal: PairGoal,
        is_budget_firm: bool,
        observer: Observer,
        runner: Callable[[Command, Order, Callable[[str], None]], CommandRun] = run_command,
    ) -> None:
        """A budget that is not firm gives way to the fewest pairs, however long the steps."""
        self._sides = [_Side("baseline", commands[0]), _Side("candidate", commands[1])]
        self._goal, self._is_firm = goal, is_budget_firm
        self._observer, self._runner = observer, runner
        self._timed_seconds = TIMED_SHARE * goal.budget_seconds
        self._spent_seconds = self._pair_seconds = 0.0
        self._began = time.monotonic()
        self._reach: Reach | None = None
        self._judged = records.Judged(records.UNFINISHED)
        self._is_out_of_time = False

    def run(self) -> None:
        try:
            # An edit that is broken shows at once.
            for side in reversed(self._sides):
                self._run_first(side, self._has_shown_itself)
            self._plan()
            self._check_records()
            self._run_pairs()
        except CommandFailedError:
            if self._judged.records == records.UNFINISHED:
                self._judged = records.not_checked("a command failed")
        except _OutOfTimeError:
            self._is_out_of_time = True

    def outcome(self) -> tuple[list[Result], Comparison]:
        old, new = map(self._result, self._sides)
        goal, ratios = self._widened_goal, self._log_ratios
        failed = next((each.name for each in (old, new) if each.status == "failed"), None)
        speedup = None if failed else goal.speedup(ratios)
        fewest = intervals.fewest_pairs(goal.false_alarm_rate)
        reason = f"An interval needs {fewest} pairs of runs, and {len(ratios)} had ended."
        comparison = Comparison(
            baseline=old.name,
            candidate=new.name,
            speedup=speedup,
            verdict=intervals.verdict(speedup, goal.margin),
            baseline_rate=old.rate,
            candidate_rate=new.rate,
            design="trials",
            pairs=len(ratios),
            margin=goal.margin,
            max_slowdown=goal.max_slowdown,
            gate=intervals.gate(speedup, goal.max_slowdown),
            more_seconds=None if failed else self._more_seconds(),
            memory_change_bytes=memory_change_bytes(old, new),
            records=self._judged.records,
            reason=f"{failed} failed." if failed else None if speedup and speedup.low else reason,
            warnings=[*self._caveats(), *confounders.doubts(old, new)] if speedup else [],
        )
        if speedup:
            repeats = confounders.repeats_by_copies(old, new, self._judged.copies)
            comparison, new = confounders.allowing_for_repeats(comparison, new, repeats)
        return [old, new], comparison

    def machines(self) -> list[Machine]:
        """With the versions that each side had loaded."""
        machine = describe_machine(None)
        versions = (side.first.facts.versions if side.first else {} for side in self._sides)
        return [replace(machine, versions=machine.versions | each) for each in versions]

    def _has_shown_itself(self, run: Arrivals) -> bool:
        seconds, epoch_records = float(run.seconds[-1]), run.epoch_records
        if len(run.seconds) < run.began + run.fewest_items:
            return False
        is_late = seconds >= FIRST_RUN_SHARE * self._goal.budget_seconds
        if not epoch_records:
            return is_late
        reach = Reach.FIRST_EPOCH if is_late else Reach.LATER_EPOCHS
        is_long = seconds >= self._timed_seconds + run.seconds_for(epoch_records)
        return (is_late or is_long) and run.total_records >= run.records_for(reach, epoch_records)

    def _run_first(self, side: _Side, is_enough: Callable[[Arrivals], bool]) -> None:
        side.first = self._run(side, "untimed", is_enough, wants_records=True)

    def _plan(self) -> None:
        """Both are timed over the same kind of stretch, or only one would pay for its restarts."""
        for reach in sorted(Reach, reverse=True):
            short = [side for side in self._sides if not self._stretch(side, reach)]
            if len(short) == 1 and reach is not Reach.PART_OF_AN_EPOCH:
                self._catch_up(short[0], reach)
            for side in self._sides:
                side.stretch = self._stretch(side, reach)
            if all(side.stretch for side in self._sides):
                self._reach = reach
                return
        side = next(side for side in self._sides if not side.stretch)
        items = figures.counted(len(side.seen.records), "training item")
        raise self._failed(side, f"It ended after {items}, which are too few to time.")

    def _stretch(self, side: _Side, reach: Reach) -> Stretch | None:
        return stretch_of(side.seen, reach, self._epoch_records(side), self._timed_seconds)

    def _epoch_records(self, side: _Side) -> int | None:
        return side.seen.epoch_records or self._other(side).seen.epoch_records

    def _catch_up(self, side: _Side, reach: Reach) -> None:
        """Let the slower side get as far as the other has, if the pairs can be that long."""
        assert side.first is not None

        def needed_records(run: Arrivals, of: _Side) -> float:
            return run.records_for(reach, run.epoch_records or self._epoch_records(of) or 0)

        own, others = (
            each.seen.seconds_for(needed_records(each.seen, each))
            for each in (side, self._other(side))
        )
        allowed_seconds = self._goal.budget_seconds * (1 if self._is_firm else MOST_BUDGETS)
        fits = self._spent_seconds + own + FEWEST_PAIRS * (own + others) <= allowed_seconds
        if fits and not side.first.ended_by_itself:
            least_records = max(needed_records(side.seen, side), side.seen.total_records)
            self._run_first(side, lambda run: run.total_records > least_records)

    def _check_records(self) -> None:
        def again(side: _Side) -> Digest:
            assert side.stretch is not None
            whole_records = (side.seen.epoch_records or 0) + 1
            most = max(whole_records, side.stretch.end_records * (not side.seen.epoch_records))
            return _digest(self._run(side, "untimed", lambda run: run.total_records >= most, True))

        firsts = [side.first for side in self._sides if side.first]
        self._judged = records.judge(
            list(map(_digest, firsts)),
            lambda: list(map(again, self._sides)),
            any(each.may_be_padded for each in firsts),
        )

    def _run_pairs(self) -> None:
        turns, pair_seconds = list(self._sides), 0.0
        for side in turns:
            assert side.first is not None
            assert side.stretch is not None
            self._pair_seconds += side.seen.seconds_for(side.stretch.end_records)
            pair_seconds += side.first.startup_seconds
        _log.warning(
            "feedrate: Timing %d pairs of runs or more, which take about %s each.",
            FEWEST_PAIRS,
            figures.duration(pair_seconds + self._pair_seconds),
        )
        while self._wants_a_pair():
            done, before = len(self._log_ratios), self._spent_seconds
            # Each two pairs have both orders, so that an edge in going first cancels out.
            if done % 2:
                turns.reverse()
            else:
                random.Random().shuffle(turns)
            pair = [self._run_timed(side, f"pair {done + 1}") for side in turns]
            for side, timed in zip(turns, pair, strict=True):
                side.paired.append(timed)
            self._pair_seconds = self._spent_seconds - before

    def _wants_a_pair(self) -> bool:
        goal, ratios = self._widened_goal, self._log_ratios
        fits = self._spent_seconds + self._pair_seconds <= goal.budget_seconds
        if len(ratios) < FEWEST_PAIRS or len(ratios) % 2:
            return fits or not self._is_firm or len(ratios) < FEWEST_PAIRS - 1
        is_late = time.monotonic() > self._began + MOST_BUDGETS * goal.budget_seconds
        is_open = not goal.is_answered_by(goal.speedup(ratios))
        return fits and is_open and not is_late and len(ratios) < goal.most_pairs

    def _run_timed(self, side: _Side, purpose: str) -> tuple[CommandRun, Rate]:
        stretch = side.stretch
        assert stretch is not None

        def is_enough(run: Arrivals) -> bool:
            has_all_ranks = run.ranks >= side.seen.ranks or run.seconds[-1] > PATIENCE_SECONDS
            return bool(has_all_ranks and stretch.is_within(run))

        run = self._run(side, purpose, is_enough, wants_records=False)
        if (rate := stretch.rate(run.arrivals)) is None:
            raise self._failed(
                side,
                f"It ended after {run.arrivals.total_records:,.0f} records, where its first run "
                f"had {side.seen.total_records:,.0f}. If it resumes from a checkpoint, have each "
                "run start afresh.",
            )
        return run, rate

    def _run(
        self, side: _Side, purpose: str, is_enough: Callable[[Arrivals], bool], wants_records: bool
    ) -> CommandRun:
        budget_seconds, other = self._goal.budget_seconds, self._other(side).first
        left_seconds = budget_seconds - self._spent_seconds if self._is_firm else math.inf
        if left_seconds <= 0:
            raise _OutOfTimeError
        place: Place | None = side.first.place if side.first else None
        order = Order(
            is_enough=is_enough,
            most_seconds=left_seconds,
            patience_seconds=max(PATIENCE_SECONDS, budget_seconds / 2),
            place=place or (other.place._replace(is_own=False) if other else None),
            wants_records=wants_records,
        )
        self._observer.phase(f"running the {side.role}: {purpose}")
        try:
            run = self._runner(side.command, order, self._observer.output)
        except CommandFailedError as error:
            raise self._failed(side, str(error)) from None
        self._spent_seconds += run.spent_seconds
        if not (run.ended_by_itself or is_enough(run.arrivals)):
            raise _OutOfTimeError
        return run

    def _failed(self, side: _Side, reason: str) -> CommandFailedError:
        side.failure = reason
        return CommandFailedError(reason)

    def _other(self, side: _Side) -> _Side:
        return self._sides[side is self._sides[0]]

    @property
    def _log_ratios(self) -> list[float]:
        old, new = ([rate.records_per_second for _, rate in side.paired] for side in self._sides)
        return [math.log(after / before) for before, after in zip(old, new, strict=False)]

    @property
    def _widened_goal(self) -> PairGoal:
        shares = (side.edge_share for side in self._sides)
        return replace(self._goal, bias_share=math.hypot(self._goal.bias_share, *shares))

    def _more_seconds(self) -> float | None:
        if not self._log_ratios:
            return FEWEST_PAIRS * self._goal.budget_seconds if self._is_out_of_time else None
        pairs = self._widened_goal.more_pairs(self._log_ratios)
        # Long start-ups end the pairs before the budget does.
        startup_seconds = sum(side.paired[-1][0].startup_seconds for side in self._sides)
        whole_seconds = self._pair_seconds + startup_seconds
        return pairs * max(self._pair_seconds, whole_seconds / MOST_BUDGETS) if pairs else None

    def _caveats(self) -> Iterator[Caveat]:
        firsts = [side.first for side in self._sides if side.first]
        have_epochs = all(each.arrivals.epoch_records for each in firsts)
        if self._reach is Reach.PART_OF_AN_EPOCH or not have_epochs:
            yield _NO_EPOCH
        elif self._reach is Reach.FIRST_EPOCH:
            yield _FIRST_EPOCH
        if (share := max(side.edge_share for side in self._sides)) > intervals.DEFAULT_MARGIN:
            yield Caveat(
                "rare-pause",
                f"A pause of {share:.0%} of a run came too seldom to show how often it does, so "
                "the interval is wider by as much. A longer --budget gives longer runs.",
            )
        if all(each.is_stepless for each in firsts):
            yield Caveat(
                "no-step",
                f"The loop over {firsts[0].loader} did next to nothing between its items. If it "
                "is a pass before training, name the training loader with --loader FILE:LINE.",
            )
        if sum(each.facts.records_rule == "one-per-item" for each in firsts) == 1:
            yield Caveat(
                confounders.OTHER_RECORDS,
                "Only one side's items were seen to be batches. Each of the other's counts as one "
                "record, which is wrong if they are batches too.",
            )

    def _result(self, side: _Side) -> Result:
        name, trials = side.command.name, [_trial(*each, side) for each in side.paired]
        if side.failure:
            return Result(name=name, settings={}, status="failed", reason=side.failure)
        if not (trials and side.first):
            why = "The budget ended" if self._is_out_of_time else "Interrupted"
            why = "The other side failed" if self._other(side).failure else why
            reason = f"{why} before a pair of runs had ended."
            return Result(name=name, settings={}, status="skipped", reason=reason)
        rate = intervals.rate_estimate([each.rate for each in trials], side.edge_share)
        items_per_record = len(side.seen.records) / side.seen.total_records
        result = Result(
            name=name,
            settings={},
            status="ok",
            rate=rate,
            items_per_second=rate.value * items_per_record,
            records_rule=side.first.facts.records_rule,
            epoch_records=side.seen.epoch_records,
            setup_seconds=median(run.startup_seconds for run, _ in side.paired),
            warmup_seconds=fmean(each.warmup_seconds for each in trials),
            peak_memory_bytes=max(each.peak_memory_bytes or 0 for each in trials) or None,
            facts={"loader": side.first.loader, "ranks": side.seen.ranks},
            trials=trials,
        )
        reasons = {
            **dict.fromkeys(("stall_share", "wait_seconds", "busy_cores"), _ONLY_WATCH),
            "epoch_records": "no epoch ended",
            "peak_memory_bytes": "the processes ended too soon, or the system gives no PSS",
        }
        unmeasured = {key: why for key, why in reasons.items() if getattr(result, key) is None}
        return replace(result, unmeasured=unmeasured)


def _digest(run: CommandRun) -> Digest:
    assert run.digest is not None
    return run.digest


def _trial(run: CommandRun, rate: Rate, side: _Side) -> Trial:
    seconds, totals = run.arrivals.seconds, run.arrivals.records
    first_item_seconds = run.facts.first_item_seconds or 0.0
    shown = np.unique(np.linspace(0, len(seconds) - 1, SERIES_POINTS).astype(int))
    return Trial(
        node=socket.gethostname(),
        rate=rate.records_per_second,
        items=len(totals),
        records=int(totals[-1]),
        seconds=first_item_seconds + float(seconds[-1]),
        window_start_seconds=first_item_seconds + float(seconds[rate.first]),
        window_end_seconds=first_item_seconds + float(seconds[rate.last]),
        window_records=int(totals[rate.last] - totals[rate.first]),
        window_basis="epochs" if side.stretch and side.stretch.epoch_records else "items",
        edge_share=rate.edge_share,
        setup_seconds=run.startup_seconds,
        first_item_seconds=first_item_seconds,
        warmup_seconds=float(seconds[rate.first]),
        epoch_restart_seconds=None,
        stall_share=None,
        busy_cores=None,
        peak_memory_bytes=run.peak_memory_bytes,
        series={
            "records": Series(
                (first_item_seconds + seconds[shown]).tolist(), totals[shown].tolist()
            )
        },
    )


def compare_commands(
    pairs: CommandPairs, command: list[str], started: str
) -> tuple[Run, FeedrateError | None]:
    """The run, and the error that ended it early."""
    _log.warning(_NOTICE)
    ending = Ending()
    with ending.noted():
        pairs.run()
    results, comparison = pairs.outcome()
    machines = pairs.machines()
    found = confounders.differences(*machines)
    run = Run(
        command=command,
        started=started,
        interrupted=ending.interrupted,
        machine=machines[0],
        results=results,
        comparisons=[comparison],
        compared=Compared(
            paired=True,
            differences=[each for each in found if None not in (each.baseline, each.candidate)],
        ),
    )
    return run, ending.error
