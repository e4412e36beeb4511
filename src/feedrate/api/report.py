"""Draw a saved run in any format."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from feedrate.agent.errors import DataError, UsageError
from feedrate.api import outputs
from feedrate.model import output_file
from feedrate.model.output_file import OutputPath
from feedrate.model.run import Run
from feedrate.report import kinds
from feedrate.report.formats import FORMATS


def choose_format(name: str | None, output: str | None) -> str:
    if name is None:
        suffix = Path(output or "").suffix.lower()
        return next((key for key, each in FORMATS.items() if suffix in each.suffixes), "text")
    if name not in FORMATS:
        raise UsageError(f"--format takes one of {', '.join(FORMATS)}, not {name!r}.")
    return name


def checked(output: str, format_name: str, force: bool, inputs: Iterable[str] = ()) -> OutputPath:
    return outputs.checked_one(inputs, output, FORMATS[format_name].module.KIND, force)


def render(run: Run, format_name: str) -> bytes:
    chosen = FORMATS[format_name]
    return bytes(chosen.module.render(run if chosen.is_export else kinds.document_of(run)))


def save(run: Run, format_name: str, output: OutputPath) -> None:
    output_file.write(output, render(run, format_name), FORMATS[format_name].module.KIND)


def save_page(run: Run, output: OutputPath) -> None:
    """Of a run that has just been made, where the page may be all that is left of the last one."""
    if not outputs.keeps_earlier(run, output, FORMATS["html"].module.KIND):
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
