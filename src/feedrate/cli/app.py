"""The commands: for each, its library function, what shows its outcome, and its help."""

from typing import Annotated

import typer

from feedrate.agent.version import VERSION
from feedrate.api.compare import compare
from feedrate.api.cores import cores
from feedrate.api.demo import demo
from feedrate.api.diagnose import diagnose
from feedrate.api.generate import generate
from feedrate.api.inspect import inspect
from feedrate.api.measure import measure
from feedrate.api.micro import micro
from feedrate.api.trace import trace
from feedrate.api.transfer import transfer
from feedrate.api.watch import watch
from feedrate.cli import handlers
from feedrate.cli.parser import add_command

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(context: typer.Context, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        typer.echo(f"feedrate {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Find how fast data reaches a model, what holds it back, and what helps.

    \b
    Examples:
      feedrate demo
      feedrate watch -- python train.py
      feedrate diagnose -- python train.py
    """
    from feedrate.runners.address_space import load_numerics

    load_numerics()


# In the order of a user's work, which is how --help lists them.
add_command(
    app,
    demo,
    handlers.show_demo,
    """Diagnose a sample training script, and prove a fix.

    It takes about 20 s, needs no framework, and saves only what you ask for.

    \b
    Example:
      feedrate demo -o demo.json
    """,
)
add_command(
    app,
    watch,
    handlers.show_job,
    """Say whether an unedited training script waits for input.

    The report goes to standard error. The script's output and exit code stay its own.

    \b
    Examples:
      feedrate watch -- python train.py --epochs 3
      feedrate watch --for 2m --stop -- torchrun --nproc-per-node 2 train.py
    """,
    # Everything from the command's first word on is the command's, even without `--`.
    allow_interspersed_args=False,
)
add_command(
    app,
    diagnose,
    handlers.show_diagnosis,
    """Find why training waits for data, and prove a fix.

    A command after -- really runs, and runs on to its own end unless you give --stop. A pipeline
    or a dataset can also be diagnosed by itself.

    \b
    Examples:
      feedrate diagnose -- python train.py --epochs 3
      feedrate diagnose --stop -- python train.py
      feedrate diagnose --adopt -- python train.py
      feedrate diagnose train.py:make_loader --step-time 20ms
      feedrate diagnose train.py:make_loader --step train.py:train_step
      feedrate diagnose data/train --step-time resnet50-h100 --accelerators 8
    """,
)
add_command(
    app,
    compare,
    handlers.show_trials,
    """Find whether a change helped, or gate CI on it.

    An option holds for both sides, unless it begins with --candidate. With --commands, both
    commands run for real, several times, and each run is ended between two steps.

    \b
    Examples:
      feedrate compare --commands "python old.py" "python new.py"
      feedrate compare old.py:make_loader new.py:make_loader
      feedrate compare train.py:make_loader --candidate-set num_workers=4
      feedrate compare --micro main/bench.py pr/bench.py --max-slowdown 5%
      feedrate compare before.json after.json
    """,
)
add_command(
    app,
    measure,
    handlers.show_trials,
    """Measure the sustained rate of a dataset or a pipeline.

    \b
    Examples:
      feedrate measure data/train --set workers=1,2,4
      feedrate measure train.py:make_loader --step-time 20ms
      feedrate measure /mnt/data/train --cluster auto --nodes 1,2,4,8
    """,
)
add_command(
    app,
    inspect,
    handlers.show,
    """Show a dataset's format, fields, record count and layout.

    \b
    Example:
      feedrate inspect data/train --verify
    """,
)
add_command(
    app,
    generate,
    handlers.show_sample,
    """Write a sample dataset.

    \b
    Examples:
      feedrate generate sparse-tfrecord sample --records 100000 --files 8
      feedrate generate webdataset shards --image-format jpeg
    """,
)
add_command(
    app,
    handlers.report,
    lambda call: call(),
    """Show a saved run again, or export it for another tool.

    \b
    Examples:
      feedrate report run.json -o run.html
      feedrate report run.json --format markdown >> "$GITHUB_STEP_SUMMARY"
    """,
)
add_command(
    app,
    trace,
    handlers.show,
    """Summarise a trace: its wait for input, and its top operations.

    With --trace, an XPlane profile is also converted.

    \b
    Examples:
      feedrate trace worker0.pt.trace.json.gz
      feedrate trace logs/profile --trace timeline.json
    """,
)
add_command(
    app,
    micro,
    handlers.show_trials,
    """Measure the time per call of a function.

    \b
    Examples:
      feedrate micro ops.py:normalise --set size=100,10000
      feedrate micro benches.py --mode sync,async,function --profile profiles
    """,
)
add_command(
    app,
    transfer,
    handlers.show_trials,
    """Measure copies from a framework to Python, and back.

    \b
    Examples:
      feedrate transfer
      feedrate transfer --path session --size-mb 1,16,128
      feedrate transfer --allocator glibc,jemalloc
      feedrate transfer --framework torch --device cuda
    """,
)
add_command(
    app,
    cores,
    handlers.show_trials,
    """Measure how matrix products or a function scale over cores.

    \b
    Examples:
      feedrate cores 1 2 4 --framework tensorflow --use-devs --use-inter
      feedrate cores --source model.py:predict
    """,
)
