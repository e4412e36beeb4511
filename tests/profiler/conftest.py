import functools
from pathlib import Path

import pytest

from feedrate.agent.case import Case
from feedrate.agent.profiler.profile_task import ProfileTask
from feedrate.agent.trial.sources import NamedSource
from feedrate.runners.local import LocalRunner

FOLDER = Path(__file__).resolve().parent


@pytest.fixture(scope="session")
def profile_of():
    """Profiles `file.py:name` in a trial, once."""
    with LocalRunner() as runner:

        @functools.cache
        def profile(source, seconds=0.8, step_seconds=None, activity=False):
            file, name = source.split(":")
            named = NamedSource(str(FOLDER / file), name, is_file=True)
            task = ProfileTask(seconds, activity)
            with runner.start(
                Case(name, named, step_seconds=step_seconds, task=task), 200
            ) as trial:
                return trial.answer()

        yield profile


@pytest.fixture(scope="session")
def line():
    """The `path:line` that ends in a comment."""

    def find(file, comment):
        lines = enumerate((FOLDER / file).read_text().splitlines(), 1)
        (number,) = (number for number, text in lines if text.endswith(f"  # {comment}"))
        return f"{FOLDER / file}:{number}"

    return find
