"""`feedrate measure`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from feedrate.agent.errors import UsageError
from feedrate.agent.timeline.marks import Length
from feedrate.api import options
from feedrate.api.options import COUNT, SOURCE, Option, switch
from feedrate.model import values
from feedrate.timing.goal import Goal

if TYPE_CHECKING:
    from feedrate.model.run import Run
    from feedrate.timing.observer import Observer

DEFAULT_BUDGET = "20s"

Counts: TypeAlias = int | str | Sequence[int]

_SOURCE = "A dataset's path, or file.py:name or package.module:name for a pipeline."


def measure(
    source: Annotated[Any, Option(_SOURCE, "SOURCE", SOURCE)],
    *,
    settings: options.Sweep = None,
    args: options.Args = None,
    fields: options.Fields = None,
    step_time: options.StepTime = None,
    budget: Annotated[values.Duration | None, options.budget(DEFAULT_BUDGET)] = None,
    # The first item is timed apart, so a rate needs a second.
    steps: Annotated[int | None, options.steps(least=2)] = None,
    epochs: Annotated[
        int | None, Option("Stop timing a loop after this many epochs.", "N", COUNT, least=1)
    ] = None,
    records_per_item: options.RecordsPerItem = None,
    cache: options.Cache = None,
    limits: Annotated[bool, switch("Also time raw reading, decompression and decoding.")] = False,
    allocator: options.Allocator = None,
    trace: options.Trace = None,
    python: options.Python = None,
    env: options.Env = None,
    cluster: Annotated[
        str | None, Option("Run on this Ray cluster: HOST:PORT or auto.", "ADDRESS")
    ] = None,
    nodes: Annotated[
        Counts | None, Option("On how many of its nodes; a list gives a curve.", "N,...")
    ] = None,
    per_node: Annotated[Counts | None, Option("Ranks on each node.", "N,...")] = None,
    accelerators: Annotated[
        Counts | None, Option(f"{options.ACCELERATORS} Each is a rank of --cluster.", "N,...")
    ] = None,
    output: options.Output = None,
    force: options.Force = False,
    _observer: "Observer | None" = None,
) -> "Run":
    """Measure the sustained rate of a dataset or a pipeline.

    `source` is a dataset's path, `"file.py:name"`, `"package.module:name"`, a function that
    returns an iterable, or an iterable. A list of values in `settings` makes a sweep. Durations
    are seconds, or text such as `"20ms"`. docs/measure.md describes every argument, and
    docs/cluster.md those that run the cases on the nodes of a Ray `cluster`.

    A case that fails is reported in its result. Bad usage and unreadable input raise
    `FeedrateError`. Ctrl-C raises a `KeyboardInterrupt` whose `run` holds what was finished.
    """
    from feedrate.agent.case import Case
    from feedrate.api.invocation import Invocation
    from feedrate.cluster.rank_groups import request as rank_groups_request
    from feedrate.datasets.cases import for_trials
    from feedrate.diagnosis.measurement import Measurement, swept_cases
    from feedrate.runners import allocators
    from feedrate.runners.machine import usable_memory_bytes
    from feedrate.runners.source_names import resolve
    from feedrate.timing import step_options
    from feedrate.timing.cache_figures import CacheFigures

    fields = values.patterns(fields)
    call = Invocation(measure, locals())
    if steps and epochs:
        raise UsageError("--steps and --epochs both fix a trial's length. Give one of them.")
    length = Length(items=steps, epochs=epochs) if steps or epochs else None
    goal = Goal(values.budget_seconds(budget, DEFAULT_BUDGET), length)
    settings = allocators.among_settings(allocator, settings, is_local=cluster is None)
    local_only = {"--trace": trace is not None, "--limits": limits, "--cache warm": cache == "warm"}
    request = rank_groups_request(
        cluster, nodes, per_node, accelerators, step_time is not None, local_only
    )
    resolved = resolve(source, call.args, fields)
    template = Case(
        name=resolved.name,
        source=resolved.source,
        process=call.process,
        records_per_item=records_per_item,
        step_seconds=step_options.plain_step_seconds(step_time, goal.budget_seconds),
    )
    cases, info, page_cache = swept_cases(template, settings), None, None
    call.check_outputs(resolved.files)
    if resolved.dataset:
        memory_bytes = None if request else usable_memory_bytes()
        ready = for_trials(resolved.dataset, cases, memory_bytes, cache, limits)
        info, cases, page_cache = ready.info, ready.cases, ready.page_cache
    else:
        call.refuse(["--cache", "--limits"], f"is for a dataset, and {resolved.name} is code.")
    cases = [step_options.with_preset(case, step_time, goal.budget_seconds) for case in cases]
    measurement = Measurement(source, call.args, cases, info, goal, call.observer)
    if request:
        return call.finish(measurement.on_cluster(request, resolved.dataset))
    caches = CacheFigures(page_cache, cases, goal, cache, call.observer) if page_cache else None
    checkpoint = call.checkpoint if call.output else None
    return call.finish(measurement.here(call.trace, checkpoint, caches))
