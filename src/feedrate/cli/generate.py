"""feedrate generate"""

import shlex
from typing import Annotated

import typer

_KINDS = "sparse-tfrecord, images-parquet, table-parquet, petastorm, webdataset or image-folder."


def generate(
    kind: Annotated[str, typer.Argument(metavar="KIND", help=_KINDS)],
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    records: Annotated[
        int | None, typer.Option(help="How many records. The default takes about a second.")
    ] = None,
    files: Annotated[int | None, typer.Option(help="How many files.", show_default="4")] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same bytes.")] = 0,
    image_size: Annotated[
        int | None, typer.Option(help="The side of a picture, in pixels.", show_default="128")
    ] = None,
    image_format: Annotated[
        str | None, typer.Option(help="png or jpeg.", show_default="png")
    ] = None,
    ids_per_record: Annotated[
        int | None, typer.Option(help="The mean, for sparse-tfrecord.", show_default="40")
    ] = None,
    rows: Annotated[
        str | None, typer.Option(help="For petastorm: images or scalars.", show_default="images")
    ] = None,
) -> None:
    """Write a sample dataset."""
    from feedrate.commands.generate import generate as write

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
    typer.echo(f"Wrote {folder}: records {info.records:,}, files {info.files:,}, {size}.")
    typer.echo(f"Measure it with: feedrate measure {shlex.quote(folder)}")
