"""`feedrate transfer`."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from feedrate.agent.case import Case
from feedrate.agent.errors import MissingExtraError, UsageError
from feedrate.agent.timeline.marks import Length
from feedrate.api import outputs, runs
from feedrate.microbench import availability, runtime
from feedrate.microbench.transfer import plan as planning
from feedrate.microbench.transfer import results as transfer_results
from feedrate.microbench.transfer.profiles import Profiler
from feedrate.microbench.transfer.source import TransferSource
from feedrate.model import values
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.model.transfer import DIRECTIONS, MEMCPY
from feedrate.runners import allocators
from feedrate.runners.local import LocalRunner
from feedrate.runners.machine import describe_machine
from feedrate.timing.ending import Ending
from feedrate.timing.observer import Observer
from feedrate.timing.repeat import MOST_TRIALS, Goal
from feedrate.timing.sweep import Sweep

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


def transfer(
    *,
    direction: str | Sequence[str] | None = None,
    size_mb: float | str | Sequence[float | str] = 128,
    framework: str | Sequence[str] | None = None,
    path: str | Sequence[str] | None = None,
    dtype: str = "float32",
    device: str = "cpu",
    allocator: str | Sequence[str] | None = None,
    iters: int | None = None,
    warmup_iters: int = 0,
    budget: values.Duration | None = None,
    profile: str | os.PathLike[str] | None = None,
    allow_open_port: bool = False,
    python: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    _observer: Observer | None = None,
) -> Run:
    """Measure the bytes per second from each framework to Python, and back.

    The result named `memcpy` is the machine's own copy. A path that only shares memory has the
    warning `zero-copy`, and a latency in place of a rate. docs/transfer.md describes every
    argument.
    """
    started, observer, process = runs.now(), _observer or Observer(), runs.process(python, env)
    ways = [
        values.one_of("--direction", way, [*DIRECTIONS, "both"]) for way in values.words(direction)
    ]
    sizes, paths = planning.sizes_mb(size_mb), values.words(path)
    asked = availability.names(framework)
    values.one_of("--device", device, ("cpu", "cuda"))
    routes = planning.routes(device, asked or FRAMEWORKS, paths)
    choice = availability.choose(
        asked, process, asked or list(dict.fromkeys(route.framework for route in routes))
    )
    if paths and not choice.present:
        raise MissingExtraError.needs(choice.missing[0], choice.missing[0])
    plan = planning.Plan(
        routes=[route for route in routes if route.framework in choice.present],
        directions=[way for way in DIRECTIONS if not ways or {way, "both"} & set(ways)],
        sizes_mb=sizes,
        dtype=values.one_of("--dtype", dtype, planning.DTYPES),
        allocators=allocators.chosen(allocator),
        warmup_calls=values.at_least("--warmup-iters", warmup_iters, 0) or 0,
        allow_open_port=allow_open_port,
        process=process,
    )
    cases, smallest = plan.cases(), plan.smallest_cases()
    calls = FEWEST_TRIALS * (2 + (values.at_least("--iters", iters, 1) or 1) + plan.warmup_calls)
    limit_seconds = runtime.LIMIT_SECONDS + calls * max(sizes) / HOPELESS_MB_PER_SECOND
    goal = _goals(budget, iters, limit_seconds, len(cases) + len(smallest))
    output, _ = outputs.checked((), output, None, force)
    profiler = None if profile is None else Profiler(profile)

    ending = Ending()
    with LocalRunner(observer.output) as runner:
        sweep = Sweep([*cases, *smallest], goal, runner, observer)
        with ending.noted():
            is_default = (budget, iters, sizes, plan.allocators) == (None, None, [128], [])
            sweep.run(DEFAULT_RUN_SECONDS if is_default else math.inf)
        timed = sweep.results()
        results = transfer_results.of_transfers(cases, timed[: len(cases)], timed[len(cases) :])
        if profiler and not ending.is_early:
            with ending.noted():
                for index, case in list(enumerate(cases))[len(sizes) :]:
                    results[index] = profiler.profiled(case, results[index], runner, limit_seconds)
    results += choice.skipped("bytes")
    if device == "cuda" and not ending.is_early:
        _check_some_ran(results)

    options = {
        "direction": ",".join(ways) or None,
        "size_mb": None if sizes == [128] else ",".join(map(str, sizes)),
        "framework": asked,
        "path": ",".join(paths) or None,
        "dtype": None if dtype == "float32" else dtype,
        "device": None if device == "cpu" else device,
        "allocator": ",".join(plan.allocators) or None,
        "iters": iters,
        "warmup_iters": warmup_iters or None,
        "budget": budget,
        "profile": profile,
        "allow_open_port": allow_open_port,
        "python": python,
        "env": env,
    }
    run = Run(
        command=runs.command_line(["transfer"], options),
        started=started,
        interrupted=ending.interrupted,
        machine=describe_machine(sweep.ready),
        results=results,
        comparisons=transfer_results.comparisons(results) or None,
    )
    return runs.hand_over(run, output, ending.error)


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


def _check_some_ran(results: list[Result]) -> None:
    asked_for = [each for each in results if each.name != MEMCPY.path]
    if all(each.status == "skipped" for each in asked_for):
        reasons = " ".join(dict.fromkeys(each.reason or "" for each in asked_for))
        raise UsageError(f"--device cuda needs a GPU, and a framework built for it. {reasons}")
