"""What `transfer` runs: each path of a plan, for as long as suits it, and then their profiles."""

import math
import os
from collections.abc import Callable
from dataclasses import replace

from feedrate.agent.case import Case, Process
from feedrate.agent.errors import MissingExtraError, UsageError
from feedrate.agent.timeline.marks import Length
from feedrate.microbench import availability, runtime
from feedrate.microbench.transfer import results as transfer_results
from feedrate.microbench.transfer.plan import Plan, routes
from feedrate.microbench.transfer.profiles import Profiler
from feedrate.microbench.transfer.source import TransferSource
from feedrate.model import values
from feedrate.model.measured import Ending, Measured
from feedrate.model.result import Result
from feedrate.model.transfer import MEMCPY, Route
from feedrate.runners.local import LocalRunner
from feedrate.timing.goal import MOST_TRIALS, Goal
from feedrate.timing.observer import Observer
from feedrate.timing.sweep import Sweep

# Those that are timed unless others are named.
FRAMEWORKS = ("tensorflow", "torch", "jax")
TRIAL_SECONDS = 0.25
# Where next to nothing is copied, this holds hundreds of calls.
LATENCY_TRIAL_SECONDS = 0.05
# The fewest that give an interval of any use.
FEWEST_TRIALS = 3
# Without --budget, further trials are run for this long in all, and for no more than this a case.
SPARE_SECONDS = 40.0
CASE_SECONDS = 5.0
# On a slow machine the third trials are given up, to end within two minutes if it can be done.
DEFAULT_RUN_SECONDS = 105.0
# A tenth of the slowest path's rate. A case is given up when it is slower still.
HOPELESS_MB_PER_SECOND = 10


def usable_routes(
    device: str, frameworks: list[str], paths: list[str], process: Process
) -> tuple[list[Route], list[Result]]:
    """The routes of the frameworks that are installed, and a skipped result for each other."""
    wanted = routes(device, frameworks or FRAMEWORKS, paths)
    offered = frameworks or list(dict.fromkeys(route.framework for route in wanted))
    choice = availability.choose(frameworks, process, offered)
    if paths and not choice.present:
        raise MissingExtraError.needs(choice.missing[0], choice.missing[0])
    return [route for route in wanted if route.framework in choice.present], choice.skipped("bytes")


def run(
    plan: Plan,
    skipped: list[Result],
    budget: values.Duration | None,
    iters: int | None,
    is_default: bool,
    profile: str | os.PathLike[str] | None,
    observer: Observer,
) -> Measured:
    """`is_default` says that no option has asked for a longer run than the usual one."""
    cases, smallest = plan.cases(), plan.smallest_cases()
    calls = FEWEST_TRIALS * (2 + (iters or 1) + plan.warmup_calls)
    limit_seconds = runtime.LIMIT_SECONDS + calls * max(plan.sizes_mb) / HOPELESS_MB_PER_SECOND
    goal = _goals(budget, iters, limit_seconds, len(cases) + len(smallest))
    profiler = None if profile is None else Profiler(profile)

    ending = Ending()
    with LocalRunner(observer.output) as runner:
        sweep = Sweep([*cases, *smallest], goal, runner, observer)
        with ending.noted():
            sweep.run(DEFAULT_RUN_SECONDS if is_default else math.inf)
        timed = sweep.results()
        results = transfer_results.of_transfers(cases, timed[: len(cases)], timed[len(cases) :])
        if profiler and not ending.is_early:
            with ending.noted():
                # The machine's own copies, one for each size, come first and need no profile.
                for index, case in list(enumerate(cases))[len(plan.sizes_mb) :]:
                    results[index] = profiler.profiled(case, results[index], runner, limit_seconds)
    results += skipped
    return Measured(results, sweep.ready, ending, comparisons=transfer_results.comparisons(results))


def _goals(
    budget: values.Duration | None, iters: int | None, limit_seconds: float, cases: int
) -> Callable[[Case], Goal]:
    usual = runtime.goal(budget, TRIAL_SECONDS, MOST_TRIALS)
    if budget is None:
        enough_seconds = min(CASE_SECONDS, SPARE_SECONDS / cases)
        usual = replace(usual, budget_seconds=limit_seconds, enough_seconds=enough_seconds)

    def goal(case: Case) -> Goal:
        source, length, enough_seconds = case.source, usual.length, usual.enough_seconds
        assert isinstance(source, TransferSource)
        if budget is None and (source.route.meant_to_share or source.elements == 1):
            length, enough_seconds = Length(seconds=LATENCY_TRIAL_SECONDS), enough_seconds / 4
        # No interval is shown for a latency.
        fewest = 1 if source.route.meant_to_share else FEWEST_TRIALS
        if iters is not None:
            length = Length(items=1 + iters)  # the first call is timed apart
        return replace(usual, length=length, fewest_trials=fewest, enough_seconds=enough_seconds)

    return goal


def check_some_ran_on_cuda(measured: Measured) -> None:
    asked_for = [each for each in measured.results or () if each.name != MEMCPY.path]
    if not measured.ending.is_early and all(each.status == "skipped" for each in asked_for):
        reasons = " ".join(dict.fromkeys(each.reason or "" for each in asked_for))
        raise UsageError(f"--device cuda needs a GPU, and a framework built for it. {reasons}")
