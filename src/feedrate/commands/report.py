"""Draw a saved run in any format."""

import contextlib
import importlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from feedrate.errors import DataError, UsageError
from feedrate.model import runfile
from feedrate.model.run import FORMAT, Run

# The module in `report` whose `render` makes each, imported only when it is asked for.
FORMATS = {
    "text": "text",
    "markdown": "markdown",
    "html": "html.page",
    "csv": "spreadsheet",
    "pyperf": "pyperf",
    "tf-benchmark": "tf_benchmark",
}
_SUFFIXES = {
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
    ".csv": "csv",
    ".json": "pyperf",
    ".pb": "tf-benchmark",
}


def choose_format(name: str | None, output: str | None) -> str:
    if name is None:
        return _SUFFIXES.get(Path(output or "").suffix.lower(), "text")
    if name not in FORMATS:
        raise UsageError(f"--format takes one of {', '.join(FORMATS)}, not {name!r}.")
    return name


def check_output(output: str, what: str = "the report") -> None:
    runfile.check_writable(output, what)
    if os.path.isfile(output) and _holds_a_run(output):
        raise UsageError(f"Saving {what} as {output} would overwrite a run. Name another file.")


def render(run: Run, format_name: str) -> bytes:
    module = importlib.import_module(f"feedrate.report.{FORMATS[format_name]}")
    return bytes(module.render(run))


def save(run: Run, format_name: str, output: str) -> None:
    runfile.write_whole(output, render(run, format_name), "the report")


@contextlib.contextmanager
def drawing(run_path: str) -> Iterator[None]:
    """Loading checks a file's types. An edit can still leave figures that no command writes."""
    try:
        yield
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError) as error:
        raise DataError(
            f"Cannot draw {run_path}: a figure in it is missing or impossible ({error!r}). "
            "If the file was edited, use the original. If not, this is a fault of feedrate."
        ) from error


def _holds_a_run(path: str) -> bool:
    """Also one that does not load, as it is damaged or comes from a newer version."""
    if not (runfile.may_be_one(path) and os.access(path, os.R_OK)):
        return False
    data = Path(path).read_bytes()
    text = data.decode(json.detect_encoding(data), "replace")
    return re.search(rf'"format"\s*:\s*"{FORMAT}"', text) is not None
