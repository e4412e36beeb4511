"""Time changes, and the loop's ceiling, in blocks of a running job's own steps."""

import math
import random
import time
from collections.abc import Iterable
from dataclasses import fields, replace
from statistics import fmean, median, stdev
from typing import Literal

from feedrate.agent.experiment.orders import LoaderFacts
from feedrate.diagnosis.bench import Arm, Pairs
from feedrate.diagnosis.fixes import Change
from feedrate.diagnosis.job_shares import LoopCost
from feedrate.diagnosis.trials import name_of
from feedrate.jobs.held_job import NotHeldError, RefusedError
from feedrate.jobs.job_blocks import JobBlocks, Side
from feedrate.jobs.track import Track
from feedrate.model import figures
from feedrate.model.comparison import Comparison
from feedrate.model.diagnosis import Block
from feedrate.model.result import Estimate, Result
from feedrate.runners.runner import TrialFailedError
from feedrate.timing import intervals
from feedrate.timing.observer import Observer
from feedrate.timing.step_cycle import Iteration

# The stall share is held to 3 points, and a promised gain to 10%.
STALL_HALF_WIDTH = 0.02
GAIN_HALF_WIDTH_SHARE = 0.08
# What a block's edges may add to its error, which more pairs do not average out.
BIAS_SHARE = 0.01
# From here on, a first pair or two are enough to go on to the fixes.
CLEAR_STALL_SHARE = 0.15
# Of the budget, for a verdict that is close.
VERDICT_SHARE = 0.3
# A restart that takes less of an epoch is not worth starting a copy to time it.
LEAST_RESTART_SHARE = 0.01
# Nor is one that the job has shown so often.
FEWEST_RESTARTS = 3
# An unchanged copy that gains this much, or a third of what the fix does, reads from a cache.
CACHE_GAIN = 0.1
# A block that takes this many times its usual has waited for a validation, or for the loop's next
# pass. It is charged to the budget as two ordinary ones, with reading ahead.
EXCUSED_FACTOR = 5
CHARGED_FACTOR = 2

_NOT_IN_BLOCKS = "blocks of the job's steps do not show it"


class Blocks:
    """A side's blocks so far. It is the `Arm` of a job."""

    def __init__(self, bench: "JobBench", side: Side, name: str) -> None:
        self.side, self.name = side, name
        self.iterations: list[Iteration] = []
        self.failure: TrialFailedError | None = None
        self.spent_seconds = 0.0
        self._bench = bench

    def run(self) -> Iteration | None:
        left_seconds = self._bench.left_seconds
        try:
            iteration = None if self.failure else self._bench.run(self.side)
        except RefusedError as error:
            iteration, self.failure = None, TrialFailedError(str(error))
        if iteration:
            self.iterations.append(iteration)
            self._bench.observer.block(
                self.name, iteration.steps, iteration.seconds, iteration.wait_seconds
            )
        self.spent_seconds = left_seconds - self._bench.left_seconds
        return iteration

    def look_again(self) -> None:
        self.run()

    def result(self) -> Result:
        if self.failure or not self.iterations:
            reason = str(self.failure or "No block of its steps was run.")
            return Result(
                name=self.name, settings=self.side.settings, status="failed", reason=reason
            )
        return self._bench.result_of(self, self.iterations)


class JobBench:
    measured_in: Literal["training"] = "training"

    def __init__(
        self,
        blocks: JobBlocks,
        main: Track,
        watched: Result,
        facts: LoaderFacts,
        items_per_iteration: float,
        budget_seconds: float,
        observer: Observer,
    ) -> None:
        """`watched` is the `main` loader's result from before any experiment."""
        self.observer, self.budget_seconds = observer, budget_seconds
        self.blocks = blocks
        self.baseline = Blocks(self, Side("own", workers=len(facts.worker_pids)), watched.name)
        self.ceiling = Blocks(self, Side("ceiling"), "with free data")
        # The memory of the job, and the part of it that a candidate's workers would replace.
        self.memory_bytes: int | None = None
        self.workers_bytes = 0
        self._main, self._watched, self._facts = main, watched, facts
        self._items_per_iteration = items_per_iteration
        self._deadline = time.perf_counter() + budget_seconds
        self._unchanged = Blocks(self, Side("candidate", workers=len(facts.worker_pids)), "a copy")
        self._seen_restarts = list(main.timeline.restart_waits_seconds)
        # For each round with a ceiling: the job's own block, and that one.
        self._ceiling_pairs: list[tuple[Iteration, Iteration]] = []
        self._ended_rounds: list[dict[Blocks, Iteration]] = []
        self.error: NotHeldError | None = None
        # Beyond the budget, for a proof that is nearly there.
        self.overtime_seconds = 0.0
        self._rounds = random.randrange(2)

    @property
    def left_seconds(self) -> float:
        return max(self._deadline - time.perf_counter(), 0.0)

    @property
    def has_overtime(self) -> bool:
        return bool(self.overtime_seconds) and (
            time.perf_counter() < self._deadline + self.overtime_seconds
        )

    def seconds_with_overtime(self) -> float:
        return max(self._deadline + self.overtime_seconds - time.perf_counter(), 0.0)

    def run(self, side: Side) -> Iteration:
        if side.kind == "candidate":
            self.blocks.start(side)
        began = time.perf_counter()
        iteration = self.blocks.run(side)
        seconds, usual_seconds = time.perf_counter() - began, self.blocks.block_seconds
        if seconds > EXCUSED_FACTOR * max(usual_seconds, iteration.steps * iteration.seconds, 1.0):
            self.excuse(seconds - CHARGED_FACTOR * usual_seconds)
        return iteration

    def excuse(self, seconds: float) -> None:
        """So long is not charged to the budget."""
        self._deadline += seconds

    def give_up(self, error: NotHeldError) -> None:
        self.error, self._deadline = error, 0.0

    def round(self, *others: Blocks) -> dict[Blocks, Iteration]:
        """A block of each, beside one of the job's own. Each two rounds have both orders."""
        self._rounds += 1
        sides = [others[0], self.baseline, *others[1:]]
        # The first ceiling shows whether the queue can hold a block at all.
        sides = sides[::-1] if self._rounds % 2 and self.ceiling.iterations else sides
        iterations = {each: iteration for each in sides if (iteration := each.run())}
        if failure := self.baseline.failure or self.ceiling.failure:
            raise NotHeldError(str(failure))
        if self.ceiling in iterations:
            self._ceiling_pairs.append((iterations[self.baseline], iterations[self.ceiling]))
        self._ended_rounds.append(iterations)
        return iterations

    def paired_blocks(self) -> list[Block]:
        """Without the search's looks, which choose a fix and so have no part in its proof."""
        rounds = (each for each in self._ended_rounds if len(each) > 1)
        return [
            Block(
                round=number,
                kind=blocks.side.kind,
                name=blocks.name,
                steps=iteration.steps,
                seconds=self.seconds(blocks, [iteration]),
                wait_seconds=self.seconds(blocks, [iteration]) - iteration.step_seconds,
            )
            for number, iterations in enumerate(rounds, 1)
            for blocks, iteration in iterations.items()
        ]

    # The verdict

    @property
    def stall_share(self) -> float | None:
        """Of the loop's time: its distance from the ceiling."""
        if not self._ceiling_pairs:
            return None
        own, free = zip(*self._ceiling_pairs, strict=True)
        return max(1 - _mean(free) / self.seconds(self.baseline, own), 0.0)

    @property
    def stall_half_width(self) -> float:
        shares = [free.seconds / own.seconds for own, free in self._ceiling_pairs]
        if len(shares) < 2:
            return math.inf
        return intervals.t_quantile(0.975, len(shares) - 1) * stdev(shares) / math.sqrt(len(shares))

    @property
    def cost(self) -> LoopCost | None:
        if (stall_share := self.stall_share) is None:
            return None
        own = self.baseline.iterations
        seconds = [self.seconds(self.baseline, [each]) for each in own]
        step_seconds = fmean(each.step_seconds for each in own)
        return LoopCost(
            rate=_rate(1.0, seconds),
            stall_share=stall_share,
            step_seconds=step_seconds,
            rare_seconds=fmean(each.rare_seconds for each in own + self.ceiling.iterations),
        )

    def find_verdict(self) -> None:
        self.observer.phase("timing the job's steps with free data")
        until_seconds = (1 - VERDICT_SHARE) * self.budget_seconds
        self.round(self.ceiling)
        self.blocks.iteration_seconds = _mean(self.baseline.iterations)
        while self.left_seconds > until_seconds and self.stall_half_width > STALL_HALF_WIDTH:
            shares = [1 - free.seconds / own.seconds for own, free in self._ceiling_pairs]
            if min(shares) > CLEAR_STALL_SHARE * (3 if len(shares) == 1 else 1):
                break
            self.round(self.ceiling)
        self._time_own_restart()

    def narrow_verdict(self) -> None:
        """With the time that is left."""
        self.blocks.keep_only([])
        while self.stall_half_width > STALL_HALF_WIDTH and self.has_time_for(2):
            self.round(self.ceiling)

    def has_time_for(self, blocks: int) -> bool:
        slowest = max(self.baseline.spent_seconds, self.ceiling.spent_seconds)
        return self.left_seconds > blocks * slowest

    # Restarts, which a block within an epoch does not meet

    def seconds(self, blocks: Blocks, iterations: Iterable[Iteration]) -> float:
        """Of the mean iteration, with its part of a restart."""
        restart_seconds = self._restart_part_seconds(blocks)
        return fmean(each.seconds + restart_seconds * (not each.has_restart) for each in iterations)

    def _restart_part_seconds(self, blocks: Blocks) -> float:
        """Until the job has begun a second epoch, it may have none. A fix is then given the lesser
        of its gains with restarts and without."""
        steps = self.blocks.epoch_steps
        if not steps or blocks is self.ceiling:
            return 0.0
        part, own_part = (self._restart_seconds(each) / steps for each in (blocks, self.baseline))
        if self._main.passes > 1:
            return part
        seconds, own_seconds = _mean(blocks.iterations), _mean(self.baseline.iterations)
        return max(own_seconds * (seconds + part) / (own_seconds + own_part) - seconds, 0.0)

    def _restart_seconds(self, blocks: Blocks) -> float:
        """Beyond the wait that any item has."""
        if blocks.side.reads_own:
            return self._restart_seconds(self.baseline)
        seconds = blocks.side.restart_seconds
        if blocks is self.baseline:
            # A copy is timed as a candidate is. A few of the job's own may be far from the usual.
            seen = median(self._seen_restarts) if self._seen_restarts else None
            seconds = (
                self._unchanged.side.restart_seconds or seen or self._watched.first_item_seconds
            )
        usual = fmean(each.wait_seconds for each in blocks.iterations) if blocks.iterations else 0.0
        return max((seconds or 0.0) - usual, 0.0)

    def _time_own_restart(self) -> None:
        """The first epoch's start has costs that later ones have not."""
        epoch_seconds = (self.blocks.epoch_steps or math.inf) * self.blocks.iteration_seconds
        matters = self._restart_seconds(self.baseline) > LEAST_RESTART_SHARE * epoch_seconds
        is_known = len(self._seen_restarts) >= FEWEST_RESTARTS or self.blocks.is_by_epoch
        if matters and not is_known and not self._facts.why_no_copies:
            try:
                self.blocks.start(self._unchanged.side)
            except RefusedError as error:
                self._unchanged.failure = TrialFailedError(str(error))

    # Changes

    def could_harm(self, change: Change) -> bool:
        return bool(change.settings.keys() & self._facts.own_settings)

    def first_look(self, change: Change) -> Arm:
        # Threads that each fetch a whole item by its index deliver in bursts, as processes do.
        kinds = ("processes", *("threads", "waiting-threads") * self._facts.can_skip)
        counts = (each.value for each in change.edits if each.tunable.kind in kinds)
        workers = int(next(counts, self.baseline.side.workers) or 0)
        fills_cache = "cache" in change.kinds or self._unchanged_fills_cache
        side = Side("candidate", change.settings, workers, fills_cache, self.could_harm(change))
        blocks = Blocks(self, side, name_of(change.settings))
        self.observer.phase(f"trying {blocks.name} in the job")
        if fills_cache and self._main.passes < 2:
            blocks.failure = TrialFailedError("the job has not begun the epoch that a cache serves")
        blocks.run()
        return blocks

    def pair(self, arm: Arm, gain: float) -> Pairs:
        assert isinstance(arm, Blocks)
        return _BlockPairs(self, arm, gain)

    def gain_of_a_second_read(self, fixed: Blocks, gain: float) -> float | None:
        """If a copy owes much of its gain to reading what the job has just read."""
        if self._facts.can_skip or fixed.side.reads_own:
            return None
        self._unchanged.side.fills_cache = self._unchanged_fills_cache
        ratios: list[float] = []
        while len(ratios) < intervals.fewest_pairs(intervals.FALSE_ALARM_RATE):
            iterations = self.round(self._unchanged)
            if self._unchanged not in iterations:
                return None
            ratios.append(iterations[self.baseline].seconds / iterations[self._unchanged].seconds)
            if ratios[-1] < 1 + max(CACHE_GAIN, (gain - 1) / 3) / 2:
                return None
        return fmean(ratios) if fmean(ratios) > 1 + max(CACHE_GAIN, (gain - 1) / 3) else None

    @property
    def _unchanged_fills_cache(self) -> bool:
        return self._facts.has_cache and self._main.passes > 1

    def extra_memory_bytes(self, blocks: Blocks) -> int | None:
        added = blocks.side.memory_bytes
        return None if added is None else added - self.workers_bytes

    def result_of(self, blocks: Blocks, iterations: list[Iteration]) -> Result:
        """As the main loader's, in the loop alone."""
        watched, seconds = self._watched, self.seconds(blocks, iterations)
        assert watched.rate is not None
        assert watched.items_per_second is not None
        records = watched.rate.value / watched.items_per_second * self._items_per_iteration
        own_share, stall_share, step_seconds = self.stall_share, None, None
        if own_share is not None:
            step_seconds = (1 - own_share) * self.seconds(self.baseline, self.baseline.iterations)
            stall_share = (
                own_share if blocks is self.baseline else max(1 - step_seconds / seconds, 0.0)
            )
        extra_bytes = 0 if blocks is self.baseline else self.extra_memory_bytes(blocks)
        memory_bytes = (
            None
            if extra_bytes is None or not self.memory_bytes
            else self.memory_bytes + extra_bytes
        )
        restart_seconds = self._restart_seconds(blocks) if blocks is not self.ceiling else None
        steps = self.blocks.epoch_steps
        result = Result(
            name=blocks.name,
            settings=blocks.side.settings,
            status="ok",
            rate=_rate(records, [self.seconds(blocks, [each]) for each in iterations]),
            items_per_second=self._items_per_iteration / seconds,
            records_rule=watched.records_rule,
            epoch_records=round(steps * records) if steps else None,
            step_seconds=step_seconds and step_seconds / self._items_per_iteration,
            stall_share=None if blocks is self.ceiling else stall_share,
            epoch_restart_seconds=restart_seconds or None,
            peak_memory_bytes=memory_bytes,
        )
        # The figures of a trial, which the watched loader's result has or gives its own reason for.
        names = (each.name for each in fields(Result) if getattr(result, each.name) is None)
        known = [name for name in names if getattr(watched, name) or name in watched.unmeasured]
        return replace(
            result, unmeasured={name: _NOT_IN_BLOCKS for name in known if name != "loop"}
        )


class _BlockPairs:
    def __init__(self, bench: JobBench, fixed: Blocks, gain: float) -> None:
        self.notes: list[str] = []
        self._bench, self._fixed, self._gain = bench, fixed, gain
        self._pairs: list[tuple[Iteration, Iteration]] = []

    @property
    def failure(self) -> TrialFailedError | None:
        return self._fixed.failure

    @property
    def ended_by(self) -> str:
        return "the experiments ended" if self._bench.error else "the budget ended"

    def run(self) -> None:
        """The pairs so far may be a proof, also where the job takes no more orders."""
        try:
            self._run()
        except NotHeldError as error:
            self._bench.give_up(error)

    def _run(self) -> None:
        bench, fixed = self._bench, self._fixed
        bench.blocks.keep_only([fixed.side])
        if gain := bench.gain_of_a_second_read(fixed, self._gain):
            self.notes.append(
                f"No fix could be proven: an unchanged copy of the loader was "
                f"{figures.count(gain)}x faster in the job, as when a cache holds what the job has "
                "read. Make the edit, and prove it with feedrate compare --commands."
            )
            return
        bench.blocks.keep_only([fixed.side])
        while not (fixed.failure or self._is_settled()) and self._has_time():
            # Once there is a proof, the verdict can have its share of the time.
            has_interval = bool((speedup := self._speedup()) and (speedup.low or 0.0) > 1)
            is_rough = bench.stall_half_width > STALL_HALF_WIDTH and bench.has_time_for(3)
            iterations = bench.round(fixed, *[bench.ceiling] * (has_interval and is_rough))
            self._pairs += (
                [(iterations[bench.baseline], iterations[fixed])] if fixed in iterations else []
            )
        bench.blocks.keep_only([])

    def results(self) -> list[Result]:
        bench, fixed = self._bench, self._fixed
        if not self._pairs or fixed.failure:
            return [bench.baseline.result(), fixed.result()]
        own, own_fixed = zip(*self._pairs, strict=True)
        baseline = bench.result_of(bench.baseline, list(own))
        result, speedup = bench.result_of(fixed, list(own_fixed)), self._speedup()
        if speedup and baseline.stall_share is not None:
            stall_share = max(1 - (1 - baseline.stall_share) * speedup.value, 0.0)
            result = replace(result, stall_share=stall_share)
        return [baseline, result]

    def comparison(self) -> Comparison:
        baseline, fixed = self.results()
        speedup = None if self.failure else self._speedup()
        return Comparison(
            baseline=baseline.name,
            candidate=fixed.name,
            speedup=speedup,
            verdict=intervals.verdict(speedup, intervals.DEFAULT_MARGIN),
            baseline_rate=baseline.rate,
            candidate_rate=fixed.rate,
            design="blocks",
            pairs=len(self._pairs),
            margin=intervals.DEFAULT_MARGIN,
            memory_change_bytes=self._bench.extra_memory_bytes(self._fixed),
            reason=None if speedup and speedup.low else "Too few pairs of blocks were run.",
        )

    def _speedup(self) -> Estimate | None:
        bench = self._bench
        ratios = [
            math.log(bench.seconds(bench.baseline, [own]) / bench.seconds(self._fixed, [fixed]))
            for own, fixed in self._pairs
        ]
        return intervals.paired_speedup(ratios, BIAS_SHARE) if ratios else None

    def _has_time(self) -> bool:
        """A fix that has won every pair may go past the budget, until its interval is above 1."""
        if self._bench.has_time_for(2):
            return True
        speedup = self._speedup()
        gains = [self._gain, *(own.seconds / fixed.seconds for own, fixed in self._pairs)]
        is_open = not (speedup and (speedup.low or 0.0) > 1)
        return is_open and min(gains) > 1 + intervals.DEFAULT_MARGIN and self._bench.has_overtime

    def _is_settled(self) -> bool:
        speedup = self._speedup()
        verdict = intervals.verdict(speedup, intervals.DEFAULT_MARGIN)
        if speedup is None or verdict != "faster":
            return verdict != "inconclusive"
        return intervals.half_width_share(speedup) <= GAIN_HALF_WIDTH_SHARE


def _rate(count: float, seconds: list[float]) -> Estimate:
    """So many in each of these times: their sum over the whole time."""
    rate = intervals.rate_estimate([count / each for each in seconds], BIAS_SHARE)
    return intervals.scaled(rate, count / fmean(seconds) / rate.value)


def _mean(iterations: Iterable[Iteration]) -> float:
    return fmean(iteration.seconds for iteration in iterations)
