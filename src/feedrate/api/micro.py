"""`feedrate micro`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from feedrate.agent.case import Case, Process
from feedrate.agent.errors import UsageError
from feedrate.agent.messages import Ready
from feedrate.agent.settings import Settings
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.api import outputs, runs
from feedrate.microbench import availability, runtime
from feedrate.microbench.call_results import in_calls
from feedrate.microbench.functions import function_cases, locate
from feedrate.microbench.micro import workload
from feedrate.microbench.micro.profiles import Profiler
from feedrate.microbench.micro.workload import DispatchSource
from feedrate.model import values
from feedrate.model.redact import redact_sweep
from feedrate.model.result import Caveat, Result
from feedrate.model.run import Run
from feedrate.runners.machine import describe_machine
from feedrate.runners.runner import Runner, TrialFailedError
from feedrate.timing.isolation import run_apart_or_inline
from feedrate.timing.observer import Observer
from feedrate.timing.repeat import Goal
from feedrate.timing.sweep import Sweep

MODES = ("sync", "async", "function")
_SUITE = {"tensorflow": MODES, "torch": ("eager",), "jax": ("eager", "jit"), "numpy": ("eager",)}
# Processes differ more than moments within one do, so many short trials beat a few long ones.
TRIAL_SECONDS = 0.15
MOST_TRIALS = 8
MOST_SUITE_TRIALS = 6

_IN_PROCESS = Caveat(
    "in-process",
    "The function cannot be sent to another process, so its trials shared this one. They are "
    "less independent than the interval assumes, and a hang cannot be ended.",
)


def micro(
    source: Any = None,
    *,
    framework: str | Sequence[str] | None = None,
    mode: str | Sequence[str] | None = None,
    settings: values.SweptSettings | None = None,
    args: Mapping[str, Any] | None = None,
    budget: values.Duration | None = None,
    profile: str | os.PathLike[str] | None = None,
    python: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    _observer: Observer | None = None,
) -> Run:
    """Measure the time per call of a function. Each result's rate is in calls per second.

    `source` is a function, `"file.py:function"`, `"package.module:function"`, or a file of
    `bench_*` functions. Without it, the built-in suite measures the cost of a small op in each
    framework. docs/micro.md describes every argument.
    """
    started, observer, args = runs.now(), _observer or Observer(), dict(args or {})
    process, modes, asked = runs.process(python, env), _modes(mode), availability.names(framework)
    goal = runtime.goal(budget, TRIAL_SECONDS, MOST_SUITE_TRIALS if source is None else MOST_TRIALS)
    name, function = (None, None) if source is None else locate(source, args)
    swept = values.combinations(settings or {})
    if source is None and (args or settings):
        raise UsageError("--arg and --set are for a function. Name one as SOURCE.")
    if modes and ("mode" in swept[0] or (asked and "tensorflow" not in asked)):
        raise UsageError("--mode is TensorFlow's. Leave out --set mode and other frameworks.")
    inputs = [function.location] if isinstance(function, NamedSource) else []
    output, _ = outputs.checked(inputs, output, None, force)
    choice = availability.Choice([], [])
    if source is None or asked or modes:
        choice = availability.choose(asked or (["tensorflow"] if modes else None), process)
    profiler = None if profile is None else Profiler(os.fspath(profile), asked, process)

    def find_cases(runner: Runner) -> list[Case]:
        if name is None:
            return list(suite_cases(choice.present, modes, process))
        cases = function_cases(source, args, process, runner, modes)
        shown = redact_sweep(swept) if len(swept) > 1 else [{}]
        return [_with(case, *each) for case in cases for each in zip(swept, shown, strict=True)]

    def design(runner: Runner, inline: bool) -> _Timing:
        if inline and (python or env or modes):
            raise UsageError(
                "python, env and mode need a function that can be sent to another process, and "
                "this one cannot. Put it in a file, and name it as file.py:function."
            )
        return _Timing(name or "", find_cases, goal, runner, observer, profiler)

    may_be_sent = not isinstance(function, LiveSource) or function.payload is not None
    build_inline = partial(workload.of_function, source, args)
    outcome = run_apart_or_inline(may_be_sent, design, build_inline, observer)
    timing, ending = outcome.experiment, outcome.ending

    options = {
        "framework": asked,
        "mode": ",".join(modes) or None,
        "set": {key: ",".join(dict.fromkeys(str(row[key]) for row in swept)) for key in swept[0]},
        "arg": {key: repr(value) for key, value in args.items()},
        "budget": budget,
        "profile": profile,
        "python": python,
        "env": env,
    }
    results = [runtime.warned(each, [_IN_PROCESS] * outcome.inline) for each in timing.results]
    run = Run(
        command=runs.command_line(["micro", *filter(None, [name])], options),
        started=started,
        interrupted=ending.interrupted,
        machine=describe_machine(timing.ready),
        results=[*results, *choice.skipped("calls")],
    )
    return runs.hand_over(run, output, ending.error)


@dataclass
class _Timing:
    """Holds what has been finished, whenever Ctrl-C comes."""

    name: str
    find_cases: Callable[[Runner], list[Case]]
    goal: Goal
    runner: Runner
    observer: Observer
    profiler: Profiler | None
    results: list[Result] = field(default_factory=list)
    ready: Ready | None = None

    def run(self) -> None:
        try:
            cases = self.find_cases(self.runner)
        except TrialFailedError as error:
            failed = Result(name=self.name, settings={}, status="failed", reason=str(error))
            self.results = [in_calls(failed)]
            return
        sweep = Sweep(cases, self.goal, self.runner, self.observer)
        try:
            sweep.run()
        finally:
            self.results, self.ready = list(map(in_calls, sweep.results())), sweep.ready
        if self.profiler:
            for index, (case, result) in enumerate(zip(cases, self.results, strict=True)):
                self.results[index] = self.profiler.profiled(case, result, self.runner)


def _modes(given: str | Sequence[str] | None) -> list[str]:
    words = dict.fromkeys(word.removeprefix("tf.") for word in values.words(given))
    return [values.one_of("--mode", word, MODES) for word in words]


def suite_cases(present: list[str], modes: list[str], process: Process) -> Iterator[Case]:
    for name in present:
        for mode in (name == "tensorflow" and modes) or _SUITE[name]:
            for op in workload.OPS:
                yield Case(
                    name=f"{name} {mode}: {op}",
                    source=DispatchSource(name, mode, op),
                    settings={"framework": name, "mode": mode, "op": op},
                    process=replace(process, framework=name),
                )


def _with(case: Case, settings: Settings, shown: Settings) -> Case:
    name = " ".join([case.name, *(f"{key}={value}" for key, value in shown.items())])
    return replace(case, name=name, settings=case.settings | settings)
