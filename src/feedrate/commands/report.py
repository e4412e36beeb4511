"""Draw a saved run in any format."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from pathlib import Path

from feedrate.errors import DataError, UsageError
from feedrate.model import runfile
from feedrate.model.run import Run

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


def check_output(output: str, run_path: str) -> None:
    runfile.check_writable(output, "the report")
    if os.path.isfile(output) and (_is_same(output, run_path) or _holds_a_run(output)):
        raise UsageError(f"Saving the report as {output} would overwrite a run. Name another file.")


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


def _is_same(output: str, run_path: str) -> bool:
    return os.path.exists(run_path) and os.path.samefile(output, run_path)


def _holds_a_run(path: str) -> bool:
    try:
        runfile.load(path)
    except DataError:
        return False
    return True
