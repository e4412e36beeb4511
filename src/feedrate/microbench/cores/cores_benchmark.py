"""What `cores` runs: a product or a function at each count of cores, and its speed-ups."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from feedrate.agent.case import Case, Process
from feedrate.agent.errors import UsageError
from feedrate.agent.settings import Settings
from feedrate.agent.timeline.marks import Length
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.microbench import affinity, availability, runtime
from feedrate.microbench.cores import speedups
from feedrate.microbench.cores.cores_trial import CallTraceTask, ConfinedSource, ProductSource
from feedrate.microbench.micro.functions import files_of, in_calls, locate
from feedrate.microbench.paired_rounds import Group, PairedRounds, Schedule
from feedrate.model import values
from feedrate.model.measured import Ending, Measured
from feedrate.model.output_file import OutputPath
from feedrate.model.result import Estimate, Result
from feedrate.model.run import Machine
from feedrate.runners.local import LocalRunner
from feedrate.runners.machine import describe_machine
from feedrate.runners.runner import UnsendableSourceError
from feedrate.timing.goal import MOST_TRIALS
from feedrate.timing.observer import Observer
from feedrate.timing.tracer import Tracer, worth_tracing

# A few products on one core, so that waking the threads is a small part of it.
SLICE_SECONDS = 0.075
TRIAL_SECONDS = 0.3
# Without --budget, a count whose interval is still wide gets further trials until it has had this
# long, with the lowest count's slices beside it. Two cores then take under a minute.
COUNT_SECONDS = 4.4
FEWEST_TRIALS = 4
TRACED_CALLS = 3

_UNSENDABLE = (
    "Each count needs a process of its own, and this function cannot be sent to one. "
    "Put it in a file, and name it as file.py:function."
)
FOLLOWERS = ("devs", "inter", "intra")
# More than the largest machines have. Beyond it, a typing error would start threads without end.
MOST_CORES = 1024
# Protocol buffers, and so graphs, end at 2 GiB.
_MOST_GRAPH_BYTES = 2**31 - 2**20
# What the libraries read their pools' sizes from. Python's own is for `os.cpu_count`, from 3.13.
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "PYTHON_CPU_COUNT",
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
        self._counts = core_counts(counts, self._machine.usable_cores)
        goal = runtime.goal(budget, TRIAL_SECONDS, MOST_TRIALS)
        if budget is None:
            goal = replace(goal, fewest_trials=FEWEST_TRIALS, enough_seconds=COUNT_SECONDS)
        warmup = Length(seconds=SLICE_SECONDS)
        self._schedule = Schedule(lambda *_: goal, SLICE_SECONDS, warmup, stops_when_idle=True)
        self._frameworks, self._follow, self._process = frameworks, follow, process

    def of_products(self, size: int, constants: bool) -> Series:
        choice = availability.choose(self._frameworks, self._process)
        names, skipped = list(choice.present), choice.skipped("flops")
        if "jax" in names and not affinity.AVAILABLE:
            names.remove("jax")
            reason = "JAX's threads follow the CPU affinity, which this system cannot set."
            skipped.append(availability.skipped("jax", reason, "flops"))
        template = ProductSource("", 1, size, self._follow, constants)
        cases = list(product_cases(template, names, self._counts, self._process))
        for case in cases:
            assert isinstance(case.source, ProductSource)
            _check_fits(case.source, self._machine)
        return Series(cases, is_of_function=False, skipped=skipped)

    def of_function(self, source: Any, args: Mapping[str, Any]) -> Series:
        name, function = locate(source, args)
        if isinstance(function, NamedSource) and not function.attribute:
            raise UsageError(f"--source takes one function. Name it: {name}:FUNCTION")
        if isinstance(function, LiveSource) and not function.can_be_sent:
            raise UsageError(_UNSENDABLE)
        asked, process = self._frameworks, self._process
        label = availability.choose(asked, process).present[0] if asked else None
        cases = _function_cases(name, function, label, self._follow, self._counts, process)
        return Series(list(cases), is_of_function=True, files=files_of(function))

    def run(self, series: Series, trace: OutputPath | None, observer: Observer) -> Measured:
        ending, tracer = Ending(), Tracer(trace, runtime.LIMIT_SECONDS)
        idle_cores = speedups.idle_cores()
        runner = LocalRunner(observer.output)
        groups = list(against_the_lowest(series.cases))
        rounds = PairedRounds(groups, self._schedule, runner, observer)
        try:
            with ending.noted(), runner:
                rounds.run()
                cases = worth_tracing(series.cases, list(map(rounds.result, series.cases)))
                task = CallTraceTask(TRACED_CALLS)
                tracer.record([replace(case, task=task) for case in cases], runner)
        except UnsendableSourceError as error:
            raise UsageError(f"{_UNSENDABLE} ({error})") from None
        with ending.noted():
            idle_cores = min(idle_cores, speedups.idle_cores())
        paired = {
            case.name: speedup
            for group in groups
            for case in group.cases
            if group.reference and rounds.result(group.reference).rate
            if (speedup := rounds.ratio(case))
        }
        timed = list(map(rounds.result, series.cases))
        results = self._with_speedups(timed, paired, series.is_of_function, idle_cores)
        return Measured(tracer.noted([*results, *series.skipped]), rounds.ready, ending)

    def _with_speedups(
        self, timed: list[Result], paired: dict[str, Estimate], of_function: bool, idle_cores: float
    ) -> list[Result]:
        usable_cores = self._machine.usable_cores
        results = [in_calls(x) if of_function else runtime.in_unit(x, "flops") for x in timed]
        results = speedups.scaled(list(map(speedups.unless_folded, results)), paired, usable_cores)
        results = [
            runtime.warned(each, speedups.of_cores(each, usable_cores, idle_cores))
            for each in results
        ]
        if of_function and not affinity.AVAILABLE:
            return [runtime.warned(each, [speedups.NOT_CONFINED]) for each in results]
        return results


def against_the_lowest(cases: list[Case]) -> Iterator[Group]:
    """The cases of a series stand together, in rising order of their counts."""
    for _, alike in groupby(cases, lambda case: speedups.series_of(case.settings)):
        lowest, *others = alike
        yield from [Group([case], lowest) for case in others] or [Group([lowest])]


def core_counts(given: Sequence[int], usable_cores: float) -> list[int]:
    for count in given:
        if isinstance(count, bool) or (values.at_least("A core count", count, 1) or 0) > MOST_CORES:
            raise UsageError(f"A core count must be from 1 to {MOST_CORES}, not {count!r}.")
    powers = [2**power for power in range(max(1, int(usable_cores)).bit_length())]
    return sorted(set(given)) or powers


def product_cases(
    template: ProductSource, names: list[str], counts: list[int], process: Process
) -> Iterator[Case]:
    """Where nothing is said to follow the count, each of TensorFlow's three does in turn."""
    for name in names:
        is_tensorflow = name == "tensorflow"
        ways = [template.follow] if template.follow else [(each,) for each in FOLLOWERS]
        for follow in ways if is_tensorflow else [()]:
            for count in counts:
                source = ProductSource(
                    name, count, template.size, follow, template.constants and is_tensorflow
                )
                settings: Settings = {"framework": name, "cores": count, "size": source.size}
                if is_tensorflow:
                    settings |= {"follow": "+".join(follow), "const_fold": source.constants}
                series = f"{name} {'+'.join(follow)}".strip()
                yield Case(
                    f"{series} cores={count}", source, settings, replace(process, framework=name)
                )


def _function_cases(
    name: str,
    function: NamedSource | LiveSource,
    framework: str | None,
    follow: tuple[str, ...],
    counts: list[int],
    process: Process,
) -> Iterator[Case]:
    for count in counts:
        variables = dict.fromkeys(_THREAD_VARIABLES, str(count))
        for pool in ("inter", "intra"):
            threads = count if pool in follow or not follow else 1
            variables[f"TF_NUM_{pool.upper()}OP_THREADS"] = str(threads)
        settings: Settings = {"framework": framework, "cores": count}
        yield Case(
            f"{name} cores={count}",
            ConfinedSource(function, count),
            settings | ({"follow": "+".join(follow)} if follow else {}),
            # A variable that the user gave stays as it was given.
            replace(process, env=tuple((variables | dict(process.env)).items())),
        )


def _check_fits(source: ProductSource, machine: Machine) -> None:
    products = source.cores if source.framework == "tensorflow" else 1
    matrix_bytes = 4 * source.size**2
    if source.constants and 2 * products * matrix_bytes > _MOST_GRAPH_BYTES:
        raise UsageError(
            f"The constants of {products} product(s) of --size {source.size} pass a graph's limit "
            "of 2 GiB. Lower --size."
        )
    # Inputs and results, and as much again for the copies that the libraries pack them into.
    needed_bytes = 2 * matrix_bytes * (2 + products * (9 if source.constants else 1))
    memory_bytes = machine.memory_limit_bytes or machine.memory_bytes
    if needed_bytes > memory_bytes:
        raise UsageError(
            f"{products} product(s) of --size {source.size} need {needed_bytes / 1e9:,.1f} GB, "
            f"and this machine has {memory_bytes / 1e9:.1f} GB. Lower --size."
        )
