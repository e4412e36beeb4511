"""`feedrate micro`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from feedrate.commands import frameworks, runs, runtime, values
from feedrate.commands.call_profiles import Profiler
from feedrate.commands.call_results import in_calls
from feedrate.commands.ending import Ending
from feedrate.commands.functions import function_cases, locate
from feedrate.commands.machine import describe_machine
from feedrate.errors import UsageError
from feedrate.executors.executor import Executor, TrialFailedError, UnsendableSourceError
from feedrate.executors.inline import InlineExecutor
from feedrate.executors.local import LocalExecutor
from feedrate.experiments.observer import Observer
from feedrate.experiments.repeat import Goal
from feedrate.experiments.sweep import Sweep
from feedrate.model.case import Case, DispatchSource, LiveSource, NamedSource, Process, Settings
from feedrate.model.messages import Ready
from feedrate.model.redact import redact_settings
from feedrate.model.result import Caveat, Result
from feedrate.model.run import Run
from feedrate.workloads import micro as workload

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
    _observer: Observer | None = None,
) -> Run:
    """Measure the time per call of a function. Each result's rate is in calls per second.

    `source` is a function, `"file.py:function"`, `"package.module:function"`, or a file of
    `bench_*` functions. Without it, the built-in suite measures the cost of a small op in each
    framework. docs/micro.md describes every argument.
    """
    started, observer, args = runs.now(), _observer or Observer(), dict(args or {})
    process, modes, asked = runs.process(python, env), _modes(mode), frameworks.names(framework)
    goal = runtime.goal(budget, TRIAL_SECONDS, MOST_SUITE_TRIALS if source is None else MOST_TRIALS)
    name, function = (None, None) if source is None else locate(source, args)
    swept = values.combinations(settings or {})
    if source is None and (args or settings):
        raise UsageError("--arg and --set are for a function. Name one as SOURCE.")
    if modes and ("mode" in swept[0] or (asked and "tensorflow" not in asked)):
        raise UsageError("--mode is TensorFlow's. Leave out --set mode and other frameworks.")
    runs.check_outputs([function.location] if isinstance(function, NamedSource) else [], output)
    choice = frameworks.Choice([], [])
    if source is None or asked or modes:
        choice = frameworks.choose(asked or (["tensorflow"] if modes else None), process)
    profiler = None if profile is None else Profiler(os.fspath(profile), asked, process)

    timing = _Timing(goal, observer, profiler)

    def time_with(executor: Executor) -> None:
        if name is None:
            timing.run(list(suite_cases(choice.present, modes, process)), executor)
            return
        try:
            cases = function_cases(source, args, process, executor, modes)
        except TrialFailedError as error:
            failed = Result(name=name, settings={}, status="failed", reason=str(error))
            timing.results = [in_calls(failed)]
        else:
            timing.run([_with(case, each, swept) for case in cases for each in swept], executor)

    ending = Ending()
    inline = isinstance(function, LiveSource) and function.payload is None
    if not inline:
        try:
            with ending.noted(), LocalExecutor(observer.output) as executor:
                time_with(executor)
        except UnsendableSourceError:
            inline = True
    if inline:
        if python or env or modes:
            raise UsageError(
                "python, env and mode need a function that can be sent to another process, and "
                "this one cannot. Put it in a file, and name it as file.py:function."
            )
        with ending.noted():
            time_with(InlineExecutor(lambda case: workload.of_function(source, args, case)))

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
    results = [runtime.warned(each, [_IN_PROCESS] * inline) for each in timing.results]
    run = Run(
        command=runs.command_line(["micro", *filter(None, [name])], options),
        started=started,
        interrupted=ending.interrupted,
        machine=describe_machine(timing.ready),
        results=[*results, *choice.skipped("calls")],
    )
    return runs.hand_over(run, output, ending.error)


class _Timing:
    """Holds what has been finished, whenever Ctrl-C comes."""

    def __init__(self, goal: Goal, observer: Observer, profiler: Profiler | None) -> None:
        self.results: list[Result] = []
        self.ready: Ready | None = None
        self._goal = goal
        self._observer = observer
        self._profiler = profiler

    def run(self, cases: list[Case], executor: Executor) -> None:
        sweep = Sweep(cases, self._goal, executor, self._observer)
        try:
            sweep.run()
        finally:
            self.results, self.ready = list(map(in_calls, sweep.results())), sweep.ready
        if self._profiler:
            for index, case in enumerate(cases):
                self.results[index] = self._profiler.profiled(case, self.results[index], executor)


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


def _with(case: Case, settings: Settings, swept: list[Settings]) -> Case:
    words = [f"{key}={value}" for key, value in redact_settings(settings).items()]
    name = " ".join([case.name, *words]) if len(swept) > 1 else case.name
    return replace(case, name=name, settings=case.settings | settings)
