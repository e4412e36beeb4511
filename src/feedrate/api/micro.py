"""`feedrate micro`."""

from typing import TYPE_CHECKING, Annotated, Any

from feedrate.agent.errors import UsageError
from feedrate.api import options
from feedrate.api.options import LIST, SOURCE, Option
from feedrate.microbench.choices import MODES
from feedrate.model import values

if TYPE_CHECKING:
    from feedrate.model.run import Run
    from feedrate.timing.observer import Observer

_SOURCE = (
    "file.py:function, package.module:function, or a file of bench_* functions. "
    "Without it, a built-in suite of small ops."
)
_MODE = f"TensorFlow's execution: {options.listed(MODES)}. Several make a sweep."


def micro(
    source: Annotated[Any, Option(_SOURCE, "[SOURCE]", SOURCE)] = None,
    *,
    framework: options.Framework = None,
    mode: Annotated[options.Names | None, Option(_MODE, "NAME,...", LIST, offered=MODES)] = None,
    settings: options.Sweep = None,
    args: options.Args = None,
    budget: Annotated[values.Duration | None, options.budget("a few seconds")] = None,
    profile: options.Profile = None,
    python: options.Python = None,
    env: options.Env = None,
    output: options.Output = None,
    force: options.Force = False,
    _observer: "Observer | None" = None,
) -> "Run":
    """Measure the time per call of a function. Each result's rate is in calls per second.

    `source` is a function, `"file.py:function"`, `"package.module:function"`, or a file of
    `bench_*` functions. Without it, the built-in suite measures the cost of a small op in each
    framework. docs/micro.md describes every argument.
    """
    from feedrate.api.invocation import Invocation
    from feedrate.microbench.micro.micro_benchmark import MicroBenchmark

    call = Invocation(micro, locals())
    asked, swept = values.words(framework), values.combinations(settings or {})
    words = values.words([word.removeprefix("tf.") for word in values.words(mode)])
    modes = [values.one_of("--mode", word, MODES) for word in words]
    if source is None and (args or settings):
        raise UsageError("--arg and --set are for a function. Name one as SOURCE.")
    if modes and ("mode" in swept[0] or (asked and "tensorflow" not in asked)):
        raise UsageError("--mode is TensorFlow's. Leave out --set mode and other frameworks.")
    benchmark = MicroBenchmark(source, call.args, swept, asked, modes, budget, call.process)
    call.check_outputs(benchmark.files)
    return call.finish(benchmark.run(profile, call.observer))
