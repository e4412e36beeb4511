"""What `cores` runs: a product or a function at each count of cores, and its speed-ups."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from feedrate.agent.case import Case, Process
from feedrate.agent.errors import UsageError
from feedrate.agent.settings import Settings
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.microbench import availability, runtime
from feedrate.microbench.call_results import in_calls
from feedrate.microbench.call_tasks import CallTraceTask
from feedrate.microbench.cores import affinity, warnings
from feedrate.microbench.cores import cases as core_cases
from feedrate.microbench.cores.speedups import scaled
from feedrate.microbench.cores.workload import ProductSource
from feedrate.microbench.functions import locate
from feedrate.model import values
from feedrate.model.measured import Ending, Measured
from feedrate.model.output_file import OutputPath
from feedrate.model.result import Result
from feedrate.runners.local import LocalRunner
from feedrate.runners.machine import describe_machine
from feedrate.runners.runner import UnsendableSourceError
from feedrate.timing.observer import Observer
from feedrate.timing.sweep import Sweep
from feedrate.timing.tracer import Tracer, worth_tracing

# Long enough for the system's 10 ms ticks to give the CPU time.
TRIAL_SECONDS = 0.5
MOST_TRIALS = 5
TRACED_CALLS = 3

_UNSENDABLE = (
    "Each count needs a process of its own, and this function cannot be sent to one. "
    "Put it in a file, and name it as file.py:function."
)


@dataclass(frozen=True)
class Series:
    cases: list[Case]
    is_of_function: bool
    # A result for each framework that cannot be run here.
    skipped: list[Result] = field(default_factory=list)
    # Those that no output may replace.
    files: list[str] = field(default_factory=list)


class CoresBenchmark:
    def __init__(
        self,
        counts: list[int],
        frameworks: list[str],
        follow: tuple[str, ...],
        budget: values.Duration | None,
        process: Process,
    ) -> None:
        self._machine = describe_machine(None)
        self._counts = core_cases.counts(counts, self._machine.usable_cores)
        self._goal = runtime.goal(budget, TRIAL_SECONDS, MOST_TRIALS)
        self._frameworks, self._follow, self._process = frameworks, follow, process

    def of_products(self, size: int, constants: bool) -> Series:
        choice = availability.choose(self._frameworks, self._process)
        names, skipped = list(choice.present), choice.skipped("flops")
        if "jax" in names and not affinity.AVAILABLE:
            names.remove("jax")
            reason = "JAX's threads follow the CPU affinity, which this system cannot set."
            named: Settings = {"framework": "jax"}
            skipped += [
                Result(name="jax", settings=named, status="skipped", reason=reason, unit="flops")
            ]
        template = ProductSource("", 1, size, self._follow, constants)
        cases = list(core_cases.of_products(template, names, self._counts, self._process))
        for case in cases:
            assert isinstance(case.source, ProductSource)
            core_cases.check_fits(case.source, self._machine)
        return Series(cases, is_of_function=False, skipped=skipped)

    def of_function(self, source: Any, args: Mapping[str, Any]) -> Series:
        name, function = locate(source, args)
        if isinstance(function, NamedSource) and not function.attribute:
            raise UsageError(f"--source takes one function. Name it: {name}:FUNCTION")
        if isinstance(function, LiveSource) and not function.can_be_sent:
            raise UsageError(_UNSENDABLE)
        asked, process = self._frameworks, self._process
        label = availability.choose(asked, process).present[0] if asked else None
        cases = core_cases.of_function(name, function, label, self._follow, self._counts, process)
        files = [function.location] if isinstance(function, NamedSource) else []
        return Series(list(cases), is_of_function=True, files=files)

    def run(self, series: Series, trace: OutputPath | None, observer: Observer) -> Measured:
        ending, tracer = Ending(), Tracer(trace, runtime.LIMIT_SECONDS)
        idle_cores = warnings.idle_cores()
        runner = LocalRunner(observer.output)
        sweep = Sweep(series.cases, self._goal, runner, observer)
        try:
            with ending.noted(), runner:
                sweep.run()
                cases = worth_tracing(series.cases, sweep.results())
                task = CallTraceTask(TRACED_CALLS)
                tracer.record([replace(case, task=task) for case in cases], runner)
        except UnsendableSourceError as error:
            raise UsageError(f"{_UNSENDABLE} ({error})") from None
        with ending.noted():
            idle_cores = min(idle_cores, warnings.idle_cores())
        results = self._with_speedups(sweep.results(), series.is_of_function, idle_cores)
        return Measured(tracer.noted([*results, *series.skipped]), sweep.ready, ending)

    def _with_speedups(
        self, timed: list[Result], of_function: bool, idle_cores: float
    ) -> list[Result]:
        usable_cores = self._machine.usable_cores
        results = [in_calls(x) if of_function else runtime.in_unit(x, "flops") for x in timed]
        results = [
            runtime.warned(each, warnings.of_cores(each, usable_cores, idle_cores))
            for each in scaled(list(map(warnings.unless_folded, results)), usable_cores)
        ]
        if of_function and not affinity.AVAILABLE:
            return [runtime.warned(each, [warnings.NOT_CONFINED]) for each in results]
        return results
