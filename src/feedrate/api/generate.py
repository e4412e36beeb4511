"""`feedrate generate`."""

from typing import Annotated

from feedrate.api import options
from feedrate.api.options import COUNT, Option
from feedrate.datasets import sample_kinds
from feedrate.model.dataset import DatasetInfo

_KIND = Option(
    f"{options.listed(list(sample_kinds.KINDS))}.", "KIND", offered=list(sample_kinds.KINDS)
)
_IMAGE_SIZE = f"A picture's side, in pixels. Default: {sample_kinds.DEFAULT_IMAGE_SIZE}."
_IDS = f"The mean, for sparse-tfrecord. Default: {sample_kinds.DEFAULT_IDS}."


def generate(
    kind: Annotated[str, _KIND],
    folder: Annotated[options.Path, Option("A new or empty folder.", "DIR")],
    *,
    records: Annotated[
        int | None, Option("How many records. Default: a second's work.", "N", COUNT)
    ] = None,
    files: Annotated[
        int | None, Option(f"How many files. Default: {sample_kinds.DEFAULT_FILES}.", "N", COUNT)
    ] = None,
    seed: Annotated[int, Option("The same seed gives the same bytes.", "N", COUNT)] = 0,
    image_size: Annotated[int | None, Option(_IMAGE_SIZE, "N", COUNT)] = None,
    image_format: Annotated[
        str | None, Option("Default: png.", "png|jpeg", offered=sample_kinds.IMAGE_FORMATS)
    ] = None,
    ids_per_record: Annotated[int | None, Option(_IDS, "N", COUNT)] = None,
    rows: Annotated[
        str | None,
        Option("For petastorm. Default: images.", "images|scalars", offered=sample_kinds.ROWS),
    ] = None,
) -> DatasetInfo:
    """Fill a new or empty folder. It gets the whole dataset or, on any failure, nothing."""
    # Which options apply, and their defaults and bounds, depend on the kind.
    return sample_kinds.write_sample(**locals())
