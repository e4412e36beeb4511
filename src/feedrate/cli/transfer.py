"""feedrate transfer"""

from typing import Annotated

import typer

from feedrate.cli import choices, options

_WAYS = f"{choices.listed(choices.DIRECTIONS)}. Default: both."
_DTYPE = "The elements' type. Default: float32."
_DEVICE = "Where the framework keeps the array. Default: cpu."
_PATHS = (
    "TensorFlow's eager, session, in-process-server and grpc; copy; view and dlpack; "
    "on a GPU, pageable and pinned. Default: all."
)
_OPEN_PORT = (
    "Where TensorFlow's server cannot have a private network, run it all the same. "
    "Anyone who can reach this machine can then run code on it."
)


def transfer(
    direction: Annotated[
        list[str] | None,
        options.option("--direction", help=_WAYS, metavar="NAME", values=choices.DIRECTIONS),
    ] = None,
    size_mb: Annotated[
        list[str] | None,
        typer.Option(help="The array's size. Several give a curve. Default: 128.", metavar="N,..."),
    ] = None,
    framework: options.Framework = None,
    path: Annotated[
        list[str] | None,
        options.option("--path", help=_PATHS, metavar="NAME,...", values=choices.PATHS),
    ] = None,
    dtype: Annotated[
        str, options.option("--dtype", help=_DTYPE, metavar="NAME", values=choices.DTYPES)
    ] = "float32",
    device: Annotated[
        str, options.option("--device", help=_DEVICE, metavar="cpu|cuda", values=choices.DEVICES)
    ] = "cpu",
    allocator: options.Allocator = None,
    iters: Annotated[
        int | None, typer.Option(help="Time this many calls in every trial.", metavar="N")
    ] = None,
    warmup_iters: Annotated[
        int,
        typer.Option(
            help="Make this many more untimed calls first.", metavar="N", show_default=False
        ),
    ] = 0,
    budget: Annotated[str | None, options.budget("a few seconds")] = None,
    profile: options.Profile = None,
    allow_open_port: Annotated[bool, typer.Option("--allow-open-port", help=_OPEN_PORT)] = False,
    python: options.Python = None,
    env: options.Env = None,
    output: options.Output = None,
    html: options.Html = None,
    force: options.Force = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Measure copies from a framework to Python, and back.

    \b
    Examples:
      feedrate transfer
      feedrate transfer --path session --size-mb 1,16,128
      feedrate transfer --allocator glibc,jemalloc
      feedrate transfer --framework torch --device cuda
    """
    from feedrate.api.transfer import transfer
    from feedrate.cli.showing import show

    show(
        lambda observer: transfer(
            direction=direction,
            size_mb=size_mb or 128,
            framework=framework,
            path=path,
            dtype=dtype,
            device=device,
            allocator=allocator,
            iters=iters,
            warmup_iters=warmup_iters,
            budget=budget,
            profile=profile,
            allow_open_port=allow_open_port,
            python=python,
            env=options.pairs("--env", env),
            output=output,
            force=force,
            _observer=observer,
        ),
        as_json,
        verbose,
        html,
        force,
    )
