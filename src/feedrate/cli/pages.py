"""`--html FILE`, for every command that has it."""

import os
import re
import sys

from feedrate.agent.errors import UsageError
from feedrate.api import report
from feedrate.model.output_file import OutputPath
from feedrate.model.run import Run


def checked(html: str | None, force: bool) -> OutputPath | None:
    """Before measuring. The page may not replace a source, the run, or any other file named."""
    if html is None:
        return None
    target = os.path.realpath(html)
    if sum(target in _paths_in(word) for word in sys.argv[2:]) > 1:
        raise UsageError(
            f"--html {html} would overwrite a file that the command uses. Name another."
        )
    return report.checked(html, "html", force)


def save(run: Run, html: OutputPath | None) -> None:
    if html is not None:
        report.save_page(run, html)


def _paths_in(word: str) -> set[str]:
    """As in FILE, --option=FILE, -oFILE and FILE:NAME."""
    value = re.sub(r"^(--[\w-]+=|-o)", "", word)
    return {os.path.realpath(each) for each in (word, value, value.rpartition(":")[0]) if each}
