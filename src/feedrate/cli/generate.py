"""feedrate generate"""

import shlex
from typing import Annotated

import typer

from feedrate.cli import choices
from feedrate.cli.options import option
from feedrate.model import figures

_KIND = typer.Argument(
    metavar="KIND",
    help=f"{choices.listed(choices.KINDS)}.",
    autocompletion=choices.completing(choices.KINDS),
)
_FORMAT = option("--image-format", help="Default: png.", metavar="png|jpeg", values=("png", "jpeg"))
_ROWS = option(
    "--rows",
    help="For petastorm. Default: images.",
    metavar="images|scalars",
    values=("images", "scalars"),
)


def generate(
    kind: Annotated[str, _KIND],
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    records: Annotated[
        int | None, option(help="How many records. Default: a second's work.", metavar="N")
    ] = None,
    files: Annotated[int | None, option(help="How many files. Default: 4.", metavar="N")] = None,
    seed: Annotated[int, option(help="The same seed gives the same bytes.", metavar="N")] = 0,
    image_size: Annotated[
        int | None, option(help="A picture's side, in pixels. Default: 128.", metavar="N")
    ] = None,
    image_format: Annotated[str | None, _FORMAT] = None,
    ids_per_record: Annotated[
        int | None, option(help="The mean, for sparse-tfrecord. Default: 40.", metavar="N")
    ] = None,
    rows: Annotated[str | None, _ROWS] = None,
) -> None:
    """Write a sample dataset.

    \b
    Examples:
      feedrate generate sparse-tfrecord sample --records 100000 --files 8
      feedrate generate webdataset shards --image-format jpeg
    """
    from feedrate.api.generate import generate as write

    info = write(
        kind,
        folder,
        records=records,
        files=files,
        seed=seed,
        image_size=image_size,
        image_format=image_format,
        ids_per_record=ids_per_record,
        rows=rows,
    )
    size = f"{(info.disk_bytes or 0) / 1e6:,.1f} MB"
    typer.echo(
        f"Wrote {figures.line(folder)}: records {info.records:,}, files {info.files:,}, {size}."
    )
    typer.echo(f"Measure it with: feedrate measure {figures.line(shlex.quote(folder))}")
