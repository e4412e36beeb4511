"""`feedrate transfer`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from feedrate.api import options
from feedrate.api.options import COUNT, LIST, Option, switch
from feedrate.model import values
from feedrate.model.transfer import DIRECTIONS, DTYPES, ROUTES

if TYPE_CHECKING:
    from feedrate.model.run import Run
    from feedrate.timing.observer import Observer

DEFAULT_SIZE_MB = 128

_DIRECTION = Option(
    f"{options.listed(DIRECTIONS)}. Default: both.", "NAME", LIST, choices=(*DIRECTIONS, "both")
)
_PATH = Option(
    "TensorFlow's eager, session, in-process-server and grpc; copy; view and dlpack; "
    "on a GPU, pageable and pinned. Default: all.",
    "NAME,...",
    LIST,
    offered=values.words([route.path for route in ROUTES]),
)
_OPEN_PORT = switch(
    "Where TensorFlow's server cannot have a private network, run it all the same. "
    "Anyone who can reach this machine can then run code on it."
)


def transfer(
    *,
    direction: Annotated[options.Names | None, _DIRECTION] = None,
    size_mb: Annotated[
        float | str | Sequence[float | str],
        Option("The array's size. Several give a curve.", "N,...", LIST),
    ] = DEFAULT_SIZE_MB,
    framework: options.Framework = None,
    path: Annotated[options.Names | None, _PATH] = None,
    dtype: Annotated[str, Option("The elements' type.", "NAME", choices=DTYPES)] = "float32",
    device: Annotated[
        str, Option("Where the framework keeps the array.", "cpu|cuda", choices=("cpu", "cuda"))
    ] = "cpu",
    allocator: options.Allocator = None,
    iters: Annotated[
        int | None, Option("Time this many calls in every trial.", "N", COUNT, least=1)
    ] = None,
    warmup_iters: Annotated[
        int, Option("Make this many more untimed calls first.", "N", COUNT, least=0)
    ] = 0,
    budget: Annotated[values.Duration | None, options.budget("a few seconds")] = None,
    profile: options.Profile = None,
    allow_open_port: Annotated[bool, _OPEN_PORT] = False,
    python: options.Python = None,
    env: options.Env = None,
    output: options.Output = None,
    force: options.Force = False,
    _observer: "Observer | None" = None,
) -> "Run":
    """Measure the bytes per second from each framework to Python, and back.

    The result named `memcpy` is the machine's own copy. A path that only shares memory has the
    warning `zero-copy`, and a latency in place of a rate. docs/transfer.md describes every
    argument.
    """
    from feedrate.api.invocation import Invocation
    from feedrate.microbench.transfer import transfer_benchmark as benchmark
    from feedrate.microbench.transfer.transfer_plan import Plan, sizes_mb, usable_routes
    from feedrate.runners import allocators

    call = Invocation(transfer, locals())
    ways, sizes = values.words(direction), sizes_mb(size_mb)
    routes, skipped = usable_routes(
        device, values.words(framework), values.words(path), call.process
    )
    plan = Plan(
        routes=routes,
        directions=[way for way in DIRECTIONS if not ways or way in ways or "both" in ways],
        sizes_mb=sizes,
        dtype=dtype,
        allocators=allocators.chosen(allocator),
        warmup_calls=warmup_iters or 0,
        allow_open_port=allow_open_port,
        process=call.process,
    )
    call.check_outputs()
    measured = benchmark.run(plan, skipped, budget, iters, profile, call.observer)
    if device == "cuda":
        benchmark.check_some_ran_on_cuda(measured)
    return call.finish(measured)
