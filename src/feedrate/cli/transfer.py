"""feedrate transfer"""

from typing import Annotated

import typer

from feedrate.cli import options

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
        typer.Option(help="to-python or from-python. Default: both.", metavar="WAY"),
    ] = None,
    size_mb: Annotated[
        list[str] | None,
        typer.Option(help="The array's size. Several give a curve. Default: 128.", metavar="A,B"),
    ] = None,
    framework: options.Framework = None,
    path: Annotated[list[str] | None, typer.Option(help=_PATHS, metavar="A,B")] = None,
    dtype: Annotated[str, typer.Option(help="The elements' type.", metavar="NAME")] = "float32",
    device: Annotated[
        str, typer.Option(help="Where the framework keeps the array.", metavar="cpu|cuda")
    ] = "cpu",
    allocator: options.Allocator = None,
    iters: Annotated[
        int | None, typer.Option(help="Time this many calls in every trial.", metavar="N")
    ] = None,
    warmup_iters: Annotated[
        int, typer.Option(help="Make this many more untimed calls first.", metavar="N")
    ] = 0,
    budget: Annotated[
        str | None, typer.Option(help="Time for each case, imports apart.", metavar="TIME")
    ] = None,
    profile: Annotated[
        str | None, typer.Option(help="Write native flame graphs to this folder.", metavar="DIR")
    ] = None,
    allow_open_port: Annotated[bool, typer.Option("--allow-open-port", help=_OPEN_PORT)] = False,
    python: options.Python = None,
    env: options.Env = None,
    output: options.Output = None,
    html: options.Html = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Measure bytes per second from a framework to Python, and back.

    \b
    Examples:
      feedrate transfer
      feedrate transfer --path session --size-mb 1,16,128 --allocator glibc,jemalloc
      feedrate transfer --framework torch --device cuda
    """
    from feedrate.cli.showing import show
    from feedrate.commands.transfer import transfer

    show(
        lambda observer: transfer(
            direction=direction,
            size_mb=size_mb or 128,
            framework=framework,
            path=path,
            dtype=dtype,
            device=device,
            allocator=allocator or (),
            iters=iters,
            warmup_iters=warmup_iters,
            budget=budget,
            profile=profile,
            allow_open_port=allow_open_port,
            python=python,
            env=options.pairs("--env", env),
            output=output,
            _observer=observer,
        ),
        as_json,
        verbose,
        html,
    )
