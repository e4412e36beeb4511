"""Write a seeded sample dataset."""

import importlib
import os
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from feedrate.agent.errors import DataError, UsageError
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.limits import MAX_SHARDS
from feedrate.datasets.remote import is_url
from feedrate.datasets.samples.plan import Plan
from feedrate.model.dataset import DatasetInfo


@dataclass(frozen=True)
class _Kind:
    module: str
    function: str
    records: int
    """The default: about a second of work."""
    options: tuple[str, ...]


_PICTURES = ("image_size", "image_format")
KINDS = {
    "sparse-tfrecord": _Kind("tfrecord", "write_sparse", 40_000, ("files", "ids_per_record")),
    "images-parquet": _Kind("parquet", "write_images", 400, ("files", *_PICTURES)),
    "table-parquet": _Kind("parquet", "write_table", 400_000, ("files",)),
    "petastorm": _Kind("petastorm", "write", 400, ("files", "rows", *_PICTURES)),
    "webdataset": _Kind("pictures", "write_tars", 400, ("files", *_PICTURES)),
    "image-folder": _Kind("pictures", "write_folders", 400, _PICTURES),
}
_DEFAULT_FILES = 4
# Both keep one record far below the size that the readers refuse.
_MAX_IMAGE_SIZE = 2048
_MAX_IDS = 1_000_000


def generate(
    kind: str,
    folder: str | os.PathLike[str],
    *,
    records: int | None = None,
    files: int | None = None,
    seed: int = 0,
    image_size: int | None = None,
    image_format: str | None = None,
    ids_per_record: int | None = None,
    rows: str | None = None,
) -> DatasetInfo:
    """Fill a new or empty folder. It gets the whole dataset or, on any failure, nothing."""
    if kind not in KINDS:
        raise UsageError(f"There is no kind {kind!r}. The kinds are: {', '.join(KINDS)}.")
    recipe = KINDS[kind]
    given = {
        "files": files,
        "image_size": image_size,
        "image_format": image_format,
        "ids_per_record": ids_per_record,
        "rows": rows,
    }
    for name, value in given.items():
        if value is not None and name not in recipe.options:
            raise UsageError(f"{_flag(name)} does not apply to {kind}. Leave it out.")
        if value is not None and name in _PICTURES and rows == "scalars":
            raise UsageError(f"{_flag(name)} does not apply to scalar rows. Leave it out.")
    usual_records = KINDS["table-parquet"].records if rows == "scalars" else recipe.records
    records = _number("records", records, usual_records, 1, None)
    plan = Plan(
        records=records,
        files=_number("files", files, min(_DEFAULT_FILES, records), 1, min(records, MAX_SHARDS)),
        seed=_number("seed", seed, 0, 0, None),
        image_size=_number("image_size", image_size, 128, 1, _MAX_IMAGE_SIZE),
        image_format=_choice("image_format", image_format, ("png", "jpeg")),
        ids_per_record=_number("ids_per_record", ids_per_record, 40, 1, _MAX_IDS),
        rows=_choice("rows", rows, ("images", "scalars")),
    )
    if is_url(os.fspath(folder)):
        raise UsageError("A sample is written to a local folder. Give a path, not a URL.")
    target = Path(folder).expanduser().absolute()
    try:
        _write(target, recipe, plan)
    except OSError as error:
        raise DataError(f"Cannot write {folder}: {error.strerror or error}.") from error
    return replace(open_dataset(folder).info(), records=records)


def _write(target: Path, recipe: _Kind, plan: Plan) -> None:
    existed = os.path.lexists(target)
    if existed and (not target.is_dir() or any(target.iterdir())):
        raise UsageError(f"{target} exists and is not an empty folder. Give a new one.")
    module = importlib.import_module(f"feedrate.datasets.samples.{recipe.module}")
    target.parent.mkdir(parents=True, exist_ok=True)
    # Readers pass over a name with a leading dot, so even a kill leaves nothing that looks whole.
    # An existing folder is kept: it may be a mount point, or someone's working directory.
    scratch = Path(tempfile.mkdtemp(prefix=".feedrate-", dir=target if existed else target.parent))
    moved: list[Path] = []
    try:
        draft = scratch / "draft"
        draft.mkdir()
        getattr(module, recipe.function)(draft, plan)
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


def _number(name: str, value: int | None, default: int, low: int, high: int | None) -> int:
    if value is None:
        return default
    if value < low or (high is not None and value > high):
        rule = f"at least {low}" if high is None else f"from {low} to {high}"
        raise UsageError(f"{_flag(name)} must be {rule}, and is {value}.")
    return value


def _choice(name: str, value: str | None, choices: tuple[str, ...]) -> str:
    if value is not None and value not in choices:
        raise UsageError(f"{_flag(name)} must be {' or '.join(choices)}, and is {value!r}.")
    return value or choices[0]
