"""The kinds of sample, the options that each takes, and writing one whole or not at all.

`--help` lists the kinds, so their writers, and numpy, are imported only to write.
"""

import os
import pkgutil
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from feedrate.agent.errors import DataError, UsageError
from feedrate.model.dataset import DatasetInfo

if TYPE_CHECKING:
    from feedrate.datasets.synthetic import Plan


@dataclass(frozen=True)
class _Kind:
    # `module:function`, below `formats`.
    writer: str
    # The default: about a second of work.
    records: int
    # Those that it takes beside `records` and `seed`.
    options: tuple[str, ...]


_PICTURES = ("image_size", "image_format")
KINDS = {
    "sparse-tfrecord": _Kind(
        "tfrecord.tfrecord_dataset:write_sparse", 40_000, ("files", "ids_per_record")
    ),
    "images-parquet": _Kind("parquet.samples:write_images", 400, ("files", *_PICTURES)),
    "table-parquet": _Kind("parquet.samples:write_table", 400_000, ("files",)),
    "petastorm": _Kind("parquet.samples:write_petastorm", 400, ("files", "rows", *_PICTURES)),
    "webdataset": _Kind("webdataset:write_sample", 400, ("files", *_PICTURES)),
    "image-folder": _Kind("image_folder:write_sample", 400, _PICTURES),
}
# The first of each is the default.
IMAGE_FORMATS = ("png", "jpeg")
ROWS = ("images", "scalars")
DEFAULT_FILES = 4
DEFAULT_IMAGE_SIZE = 128
DEFAULT_IDS = 40
# Both keep one record far below the size that the readers refuse.
_MAX_IMAGE_SIZE = 2048
_MAX_IDS = 1_000_000


def write_sample(kind: str, folder: str | os.PathLike[str], **options: Any) -> DatasetInfo:
    """`options` are the fields of a `Plan`. None stands for the default."""
    from feedrate.datasets.catalog import open_dataset
    from feedrate.datasets.remote import is_url

    if kind not in KINDS:
        raise UsageError(f"There is no kind {kind!r}. The kinds are: {', '.join(KINDS)}.")
    plan = _plan(kind, {name: value for name, value in options.items() if value is not None})
    if is_url(os.fspath(folder)):
        raise UsageError("A sample is written to a local folder. Give a path, not a URL.")
    target = Path(folder).expanduser().absolute()
    try:
        _write(target, KINDS[kind], plan)
    except OSError as error:
        raise DataError(f"Cannot write {folder}: {error.strerror or error}.") from error
    return replace(open_dataset(folder).info(), records=plan.records)


def _plan(kind: str, given: Mapping[str, Any]) -> "Plan":
    from feedrate.datasets.faults import MAX_SHARDS
    from feedrate.datasets.synthetic import Plan

    is_of_scalars = given.get("rows") == "scalars"
    for name in given:
        if name not in ("records", "seed", *KINDS[kind].options):
            raise UsageError(f"{_flag(name)} does not apply to {kind}. Leave it out.")
        if name in _PICTURES and is_of_scalars:
            raise UsageError(f"{_flag(name)} does not apply to scalar rows. Leave it out.")

    def number(name: str, default: int, low: int, high: int | None = None) -> int:
        value: int = given.get(name, default)
        if value < low or (high is not None and value > high):
            rule = f"at least {low}" if high is None else f"from {low} to {high}"
            raise UsageError(f"{_flag(name)} must be {rule}, and is {value}.")
        return value

    def choice(name: str, choices: tuple[str, ...]) -> str:
        value: str = given.get(name, choices[0])
        if value not in choices:
            raise UsageError(f"{_flag(name)} must be {' or '.join(choices)}, and is {value!r}.")
        return value

    records = number("records", KINDS["table-parquet" if is_of_scalars else kind].records, 1)
    return Plan(
        records=records,
        files=number("files", min(DEFAULT_FILES, records), 1, min(records, MAX_SHARDS)),
        seed=number("seed", 0, 0),
        image_size=number("image_size", DEFAULT_IMAGE_SIZE, 1, _MAX_IMAGE_SIZE),
        image_format=choice("image_format", IMAGE_FORMATS),
        ids_per_record=number("ids_per_record", DEFAULT_IDS, 1, _MAX_IDS),
        rows=choice("rows", ROWS),
    )


def _write(target: Path, kind: _Kind, plan: "Plan") -> None:
    existed = os.path.lexists(target)
    if existed and (not target.is_dir() or any(target.iterdir())):
        raise UsageError(f"{target} exists and is not an empty folder. Give a new one.")
    write = pkgutil.resolve_name(f"{__package__}.formats.{kind.writer}")
    target.parent.mkdir(parents=True, exist_ok=True)
    # Readers pass over a name with a leading dot, so even a kill leaves nothing that looks whole.
    # An existing folder is kept: it may be a mount point, or someone's working directory.
    scratch = Path(tempfile.mkdtemp(prefix=".feedrate-", dir=target if existed else target.parent))
    moved: list[Path] = []
    try:
        draft = scratch / "draft"
        draft.mkdir()
        write(draft, plan)
        if not existed:
            draft.rename(target)
            return
        for path in list(draft.iterdir()):
            if os.path.lexists(target / path.name):
                raise UsageError(f"Something else is writing to {target}. Give a new folder.")
            moved.append(path.rename(target / path.name))
    except BaseException:
        for path in moved:
            path.rename(scratch / path.name)
        raise
    finally:
        shutil.rmtree(scratch)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
