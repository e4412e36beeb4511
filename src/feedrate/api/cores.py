"""`feedrate cores`."""

from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, Annotated, Any

from feedrate.agent.errors import UsageError
from feedrate.api import options
from feedrate.api.options import COUNT, SOURCE, Form, Option, switch
from feedrate.model import values

if TYPE_CHECKING:
    from feedrate.model.run import Run
    from feedrate.timing.observer import Observer

# Tens of milliseconds on one core: long beside a call's overhead, and short beside a trial.
DEFAULT_SIZE = 1024


def _flattened(counts: Sequence[int | Sequence[int]]) -> list[int]:
    return [count for each in counts for count in values.as_list(each)]


_COUNTS = Option(
    "Default: the powers of two up to the usable cores.",
    "[COUNT...]",
    Form(list[int], lambda counts: list(map(str, _flattened(counts)))),
)
_FOLD = switch("Give TensorFlow constants. Default: feed it.", "--const-fold/--no-const-fold")


def cores(
    *counts: Annotated[int | Sequence[int], _COUNTS],
    framework: options.Framework = None,
    use_devs: Annotated[bool, switch("TensorFlow's CPU devices follow the count.")] = False,
    use_inter: Annotated[bool, switch("Its inter-op threads follow the count.")] = False,
    use_intra: Annotated[bool, switch("Its intra-op threads follow the count.")] = False,
    size: Annotated[
        int | None, Option(f"The matrices' side. Default: {DEFAULT_SIZE}.", "N", COUNT, least=1)
    ] = None,
    const_fold: Annotated[bool, _FOLD] = False,
    source: Annotated[
        Any, Option("Scale this function in place of the product.", "FILE.py:NAME", SOURCE)
    ] = None,
    args: options.Args = None,
    budget: Annotated[values.Duration | None, options.budget("a few seconds")] = None,
    trace: options.Trace = None,
    python: options.Python = None,
    env: options.Env = None,
    output: options.Output = None,
    force: options.Force = False,
    _observer: "Observer | None" = None,
) -> "Run":
    """Measure how matrix products, or the function `source`, scale over core counts.

    The counts are numbers or a list of them; without any, the powers of two up to the usable
    cores. Each result's `scaling` holds its speed-up. docs/cores.md describes every argument.
    """
    from feedrate.api.invocation import Invocation
    from feedrate.microbench import availability
    from feedrate.microbench.cores.cores_benchmark import FOLLOWERS, CoresBenchmark

    call = Invocation(cores, locals())
    asked = values.words(framework)
    follow = tuple(compress(FOLLOWERS, (use_devs, use_inter, use_intra)))
    benchmark = CoresBenchmark(_flattened(counts), asked, follow, budget, call.process)
    if follow or const_fold:
        if asked and "tensorflow" not in asked:
            raise UsageError("--use-* and --const-fold are for --framework tensorflow. Add it.")
        availability.choose("tensorflow", call.process)
    if source is None:
        call.refuse(["--arg"], "is for a function. Name one with --source.")
        series = benchmark.of_products(size or DEFAULT_SIZE, const_fold)
    elif size or const_fold or use_devs or len(asked) > 1:
        raise UsageError(
            "--size, --const-fold, --use-devs and several frameworks are for the built-in "
            "product. Leave them out with --source."
        )
    else:
        series = benchmark.of_function(source, call.args)
    call.check_outputs(series.files)
    return call.finish(benchmark.run(series, call.trace, call.observer))
