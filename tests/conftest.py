import compileall
import os
import signal
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

from feedrate.timing.goal import Goal

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    """Under PYTHONDONTWRITEBYTECODE, each of hundreds of processes would compile the source."""
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(config.rootpath / "src", quiet=2)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public files that other people wrote, with their right answers."""
    folder = os.environ.get("FEEDRATE_TEST_DATA")
    if not folder:
        pytest.skip("needs the public sample files: set FEEDRATE_TEST_DATA to their folder")
    return Path(folder).resolve()


@pytest.fixture
def one_trial(monkeypatch):
    """Makes `measure` stop after a trial of each case, however generous its budget."""
    monkeypatch.setattr("feedrate.api.measure.Goal", partial(Goal, most_trials=1))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs everything, so a skip there is a test that silently stopped running."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A test may not skip in CI. {report.longrepr[-1]}"
    return report
