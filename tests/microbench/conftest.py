import textwrap

import pytest

from feedrate.runners.local import LocalRunner
from tests.cli.conftest import shell  # noqa: F401


@pytest.fixture(scope="session")
def runner():
    """Shared, so that each framework is imported once."""
    with LocalRunner() as shared:
        yield shared


@pytest.fixture
def script(tmp_path):
    def write(text, name="benches.py"):
        (tmp_path / name).write_text(textwrap.dedent(text))
        return str(tmp_path / name)

    return write
