"""What `micro` runs: the user's functions or the suite of small ops, and then their profiles."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from feedrate.agent.case import Case, Process
from feedrate.agent.errors import MissingExtraError, UsageError
from feedrate.agent.messages import Ready
from feedrate.agent.settings import Settings
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.microbench import availability, runtime
from feedrate.microbench.choices import MODES
from feedrate.microbench.frameworks.adapter import MOST_PROFILED_CALLS
from feedrate.microbench.micro import micro_trial
from feedrate.microbench.micro.functions import files_of, function_cases, in_calls, locate
from feedrate.microbench.micro.micro_trial import CallProfileTask, DispatchSource, MicroSource
from feedrate.model import values
from feedrate.model.measured import Measured
from feedrate.model.result import Caveat, ProfiledRun, Result
from feedrate.model.secrets.redaction import redact_sweep
from feedrate.runners.runner import OutOfTimeError, Runner, TrialFailedError, ask
from feedrate.timing.caveats import in_process
from feedrate.timing.experiment import run_anywhere
from feedrate.timing.goal import Goal
from feedrate.timing.observer import Observer
from feedrate.timing.sweep import Sweep

_SUITE = {"tensorflow": MODES, "torch": ("eager",), "jax": ("eager", "jit"), "numpy": ("eager",)}
# Processes differ more than moments within one do, so many short trials beat a few long ones.
TRIAL_SECONDS = 0.15
MOST_TRIALS = 8
MOST_SUITE_TRIALS = 6

_IN_PROCESS = in_process("The function cannot be sent to another process")
# Stopping a profiler takes several times as long as it ran.
MOST_PROFILED_SECONDS = 1.0
# For code that uses no framework, the quickest to import comes first.
_PROFILERS = ("jax", "tensorflow", "torch")


class MicroBenchmark:
    """Without a source, it is the suite."""

    def __init__(
        self,
        source: Any,
        args: dict[str, Any],
        swept: list[Settings],
        frameworks: list[str],
        modes: list[str],
        budget: values.Duration | None,
        process: Process,
    ) -> None:
        self._source, self._args, self._swept = source, args, swept
        self._frameworks, self._modes, self._process = frameworks, modes, process
        most_trials = MOST_SUITE_TRIALS if source is None else MOST_TRIALS
        self._goal = runtime.goal(budget, TRIAL_SECONDS, most_trials)
        self._name = ""
        self._function: NamedSource | LiveSource | None = None
        if source is not None:
            self._name, self._function = locate(source, args)
        self.files = files_of(self._function)

    def run(self, profile: str | os.PathLike[str] | None, observer: Observer) -> Measured:
        asked, modes, process = self._frameworks, self._modes, self._process
        choice = availability.Choice([], [])
        if self._function is None or asked or modes:
            choice = availability.choose(asked or (["tensorflow"] if modes else None), process)
        profiler = None if profile is None else Profiler(os.fspath(profile), asked, process)

        def design(runner: Runner, inline: bool) -> _Timing:
            if inline and (process.python or process.env or modes):
                raise UsageError(
                    "python, env and mode need a function that can be sent to another process, "
                    "and this one cannot. Put it in a file, and name it as file.py:function."
                )
            find_cases = partial(self._cases, choice.present)
            return _Timing(self._name, find_cases, self._goal, runner, observer, profiler)

        # The real cases are known only once a trial has listed a file's functions.
        sent = [Case(self._name, MicroSource(self._function))] if self._function else []
        build_inline = partial(micro_trial.of_function, self._source, self._args)
        outcome = run_anywhere(sent, design, build_inline, observer)
        results = outcome.noted(outcome.experiment.results, _IN_PROCESS) + choice.skipped("calls")
        return Measured(results, outcome.experiment.ready, outcome.ending)

    def _cases(self, frameworks: list[str], runner: Runner) -> list[Case]:
        if self._function is None:
            return list(suite_cases(frameworks, self._modes, self._process))
        cases = function_cases(self._source, self._args, self._process, runner, self._modes)
        shown = redact_sweep(self._swept) if len(self._swept) > 1 else [{}]
        rows = list(zip(self._swept, shown, strict=True))
        return [_with(case, *row) for case in cases for row in rows]


class Profiler:
    """`--profile`: two short runs under a framework's profiler, after the clean ones."""

    def __init__(self, folder: str, asked: list[str], process: Process) -> None:
        """Refuses now what would fail after the clean runs."""
        present = availability.installed(_PROFILERS, process)
        if not present:
            needs = MissingExtraError.needs("jax", "jax")
            raise MissingExtraError(f"--profile needs a framework's profiler. {needs}")
        self._fallback = present[0]
        self._asked = next((name for name in asked if name in present), None)
        self._folder = runtime.profile_folder(folder)

    def profiled(self, case: Case, result: Result, runner: Runner) -> Result:
        if result.rate is None:
            return result
        calls = max(1, min(MOST_PROFILED_CALLS, int(MOST_PROFILED_SECONDS * result.rate.value)))
        # A case of the built-in suite is profiled by the framework that it loads.
        asked = None if isinstance(case.source, DispatchSource) else self._asked
        folder, profiles = self._new_folder(result.name), []
        allowance_seconds = runtime.LIMIT_SECONDS + 2 * (result.setup_seconds or 0.0)
        for python, name in ((True, "with-python"), (False, "without-python")):
            task = CallProfileTask(str(folder / name), python, calls, asked, self._fallback)
            try:
                profiler, seconds = ask(runner, case, task, allowance_seconds)
            except (TrialFailedError, OutOfTimeError) as error:
                how = "took too long" if isinstance(error, OutOfTimeError) else "failed"
                message = f"The profiled run {name} {how}.\n{error}"
                result = runtime.warned(result, [Caveat("profile-failed", message)])
                continue
            profiles.append(ProfiledRun(task.folder, profiler, python, calls, seconds / calls))
        return replace(result, profiles=profiles)

    def _new_folder(self, name: str) -> Path:
        """Earlier profiles are kept."""
        stem = re.sub(r"\W+", "-", os.path.basename(name)).strip("-")[-80:] or "function"
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        return next(path for each in names if not os.path.lexists(path := self._folder / each))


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


def suite_cases(present: list[str], modes: list[str], process: Process) -> Iterator[Case]:
    for name in present:
        for mode in (name == "tensorflow" and modes) or _SUITE[name]:
            for op in micro_trial.OPS:
                yield Case(
                    name=f"{name} {mode}: {op}",
                    source=DispatchSource(name, mode, op),
                    settings={"framework": name, "mode": mode, "op": op},
                    process=replace(process, framework=name),
                )


def _with(case: Case, settings: Settings, shown: Settings) -> Case:
    name = " ".join([case.name, *(f"{key}={value}" for key, value in shown.items())])
    return replace(case, name=name, settings=case.settings | settings)
