"""`feedrate cores`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from feedrate.agent.case import Case, Process
from feedrate.agent.errors import UsageError
from feedrate.agent.settings import Settings
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.api import outputs, runs, tracing
from feedrate.microbench import availability, runtime
from feedrate.microbench.call_results import in_calls
from feedrate.microbench.call_tasks import CallTraceTask
from feedrate.microbench.cores import affinity, warnings
from feedrate.microbench.cores import cases as core_cases
from feedrate.microbench.cores.speedups import scaled
from feedrate.microbench.cores.workload import ProductSource
from feedrate.microbench.functions import locate
from feedrate.model import values
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.runners.local import LocalRunner
from feedrate.runners.machine import describe_machine
from feedrate.runners.runner import UnsendableSourceError
from feedrate.timing.ending import Ending
from feedrate.timing.observer import Observer
from feedrate.timing.sweep import Sweep

# Tens of milliseconds on one core: long beside a call's overhead, and short beside a trial.
DEFAULT_SIZE = 1024
# Long enough for the system's 10 ms ticks to give the CPU time.
TRIAL_SECONDS = 0.5
MOST_TRIALS = 5
TRACED_CALLS = 3

_UNSENDABLE = (
    "Each count needs a process of its own, and this function cannot be sent to one. "
    "Put it in a file, and name it as file.py:function."
)


def cores(
    *counts: int | Sequence[int],
    framework: str | Sequence[str] | None = None,
    use_devs: bool = False,
    use_inter: bool = False,
    use_intra: bool = False,
    size: int | None = None,
    const_fold: bool = False,
    source: Any = None,
    args: Mapping[str, Any] | None = None,
    budget: values.Duration | None = None,
    trace: str | os.PathLike[str] | None = None,
    python: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    _observer: Observer | None = None,
) -> Run:
    """Measure how matrix products, or the function `source`, scale over core counts.

    The counts are numbers or a list of them; without any, the powers of two up to the usable
    cores. Each result's `scaling` holds its speed-up. docs/cores.md describes every argument.
    """
    started, observer, args = runs.now(), _observer or Observer(), dict(args or {})
    machine, process = describe_machine(None), runs.process(python, env)
    given = [n for each in counts for n in (each if isinstance(each, Sequence) else [each])]
    numbers = core_cases.counts(given, machine.usable_cores)
    goal = runtime.goal(budget, TRIAL_SECONDS, MOST_TRIALS)
    flags = dict(zip(core_cases.FOLLOWERS, (use_devs, use_inter, use_intra), strict=True))
    follow = tuple(name for name, is_set in flags.items() if is_set)
    asked = availability.names(framework)
    if follow or const_fold:
        if asked and "tensorflow" not in asked:
            raise UsageError("--use-* and --const-fold are for --framework tensorflow. Add it.")
        availability.choose("tensorflow", process)

    name, function, skipped = None, None, list[Result]()
    if source is None:
        if args:
            raise UsageError("--arg is for a function. Name one with --source.")
        side = values.at_least("--size", size, 1) or DEFAULT_SIZE
        template = ProductSource("", 1, side, follow, const_fold)
        cases, skipped = _of_products(template, asked, numbers, process)
    else:
        if size is not None or const_fold or use_devs or len(asked) > 1:
            raise UsageError(
                "--size, --const-fold, --use-devs and several frameworks are for the built-in "
                "product. Leave them out with --source."
            )
        name, function = _locate(source, args)
        label = availability.choose(asked, process).present[0] if asked else None
        cases = list(core_cases.of_function(name, function, label, follow, numbers, process))
    inputs = [function.location] if isinstance(function, NamedSource) else []
    output, trace = outputs.checked(inputs, output, trace, force)

    ending, notes = Ending(), list[str]()
    idle_cores = warnings.idle_cores()
    runner = LocalRunner(observer.output)
    sweep = Sweep(cases, goal, runner, observer)
    try:
        with ending.noted(), runner:
            sweep.run()
            if trace is not None:
                traced = [
                    replace(case, task=CallTraceTask(TRACED_CALLS))
                    for case, result in zip(cases, sweep.results(), strict=True)
                    if result.status == "ok"
                ]
                notes = tracing.record(trace, traced, runner, runtime.LIMIT_SECONDS)
    except UnsendableSourceError as error:
        raise UsageError(f"{_UNSENDABLE} ({error})") from None
    with ending.noted():
        idle_cores = min(idle_cores, warnings.idle_cores())
    results = [
        warnings.unless_folded(in_calls(each) if function else runtime.in_unit(each, "flops"))
        for each in sweep.results()
    ]
    results = [
        runtime.warned(each, warnings.of_cores(each, machine.usable_cores, idle_cores))
        for each in scaled(results, machine.usable_cores)
    ]
    if function and not affinity.AVAILABLE:
        results = [runtime.warned(each, [warnings.NOT_CONFINED]) for each in results]
    options = {
        "framework": asked,
        **{f"use_{each}": is_set for each, is_set in flags.items()},
        "size": size,
        "const_fold": const_fold,
        "source": name,
        "arg": {key: repr(value) for key, value in args.items()},
        "budget": budget,
        "trace": trace,
        "python": python,
        "env": env,
    }
    run = Run(
        command=runs.command_line(["cores", *map(str, given)], options),
        started=started,
        interrupted=ending.interrupted,
        machine=describe_machine(sweep.ready),
        results=tracing.with_notes([*results, *skipped], notes),
    )
    return runs.hand_over(run, output, ending.error)


def _of_products(
    template: ProductSource, asked: list[str], counts: list[int], process: Process
) -> tuple[list[Case], list[Result]]:
    choice = availability.choose(asked, process)
    names, skipped = list(choice.present), choice.skipped("flops")
    if "jax" in names and not affinity.AVAILABLE:
        names.remove("jax")
        reason = "JAX's threads follow the CPU affinity, which this system cannot set."
        named: Settings = {"framework": "jax"}
        skipped += [
            Result(name="jax", settings=named, status="skipped", reason=reason, unit="flops")
        ]
    cases = list(core_cases.of_products(template, names, counts, process))
    machine = describe_machine(None)
    for case in cases:
        assert isinstance(case.source, ProductSource)
        core_cases.check_fits(case.source, machine)
    return cases, skipped


def _locate(source: Any, args: Mapping[str, Any]) -> tuple[str, NamedSource | LiveSource]:
    name, function = locate(source, args)
    if isinstance(function, NamedSource) and not function.attribute:
        raise UsageError(f"--source takes one function. Name it: {name}:FUNCTION")
    if isinstance(function, LiveSource) and function.payload is None:
        raise UsageError(_UNSENDABLE)
    return name, function
