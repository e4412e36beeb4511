"""The cases of `feedrate cores`: a series of counts for each way of using cores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from feedrate.agent.case import Case, Process
from feedrate.agent.errors import UsageError
from feedrate.agent.settings import Settings
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.microbench.cores.workload import ConfinedSource, ProductSource
from feedrate.model import values
from feedrate.model.run import Machine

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


def counts(given: Sequence[int], usable_cores: float) -> list[int]:
    for count in given:
        if isinstance(count, bool) or (values.at_least("A core count", count, 1) or 0) > MOST_CORES:
            raise UsageError(f"A core count must be from 1 to {MOST_CORES}, not {count!r}.")
    powers = [2**power for power in range(max(1, int(usable_cores)).bit_length())]
    return sorted(set(given)) or powers


def of_products(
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


def of_function(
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


def check_fits(source: ProductSource, machine: Machine) -> None:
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
