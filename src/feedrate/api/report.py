"""Draw a saved run in any format."""

import contextlib
import importlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from feedrate.agent.errors import DataError, UsageError
from feedrate.api import outputs
from feedrate.model import output_file
from feedrate.model.output_file import OutputPath
from feedrate.model.run import Run

# The module in `report` with each one's `render` and `KIND`, imported only when it is asked for.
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


def checked(output: str, format_name: str, force: bool, inputs: Iterable[str] = ()) -> OutputPath:
    return outputs.checked_one(inputs, output, _module(format_name).KIND, force)


def render(run: Run, format_name: str) -> bytes:
    return bytes(_module(format_name).render(run))


def save(run: Run, format_name: str, output: OutputPath) -> None:
    output_file.write(output, render(run, format_name), _module(format_name).KIND)


def save_page(run: Run, output: OutputPath) -> None:
    """Of a run that has just been made, where the page may be all that is left of the last one."""
    if not outputs.keeps_earlier(run, output, _module("html").KIND):
        save(run, "html", output)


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


def _module(format_name: str) -> ModuleType:
    return importlib.import_module(f"feedrate.report.{FORMATS[format_name]}")
