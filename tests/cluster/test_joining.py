"""Which failures to join are tried again. test_on_ray.py has a real one, whose words vary."""

import os
import sys
from unittest import mock

import pytest

from feedrate.agent.errors import UsageError

CRASHES = [
    f"Initialization failure from server:\nTraceback (most recent call last):\n{last_line}"
    for last_line in (
        "RuntimeError: Starting Ray client server failed.",
        "psutil.ZombieProcess: PID still exists but it's a zombie (pid=20076)",
        "RuntimeError: Proxy failed to Connect to backend!",
    )
]


@pytest.fixture
def join(monkeypatch):
    # Importing Ray changes both, and later tests' trials would inherit them.
    with mock.patch.dict(os.environ), mock.patch.object(sys, "path", sys.path[:]):
        ray = pytest.importorskip("ray")
    from feedrate.cluster import driver

    def failing_with(failures):
        def init(*_, **__):
            if failure := failures.pop(0):
                raise ConnectionAbortedError(failure)

        monkeypatch.setattr(ray, "init", init)
        driver.join("ray://127.0.0.1:10001", {})

    return failing_with


def test_a_crash_on_the_head_is_tried_again_whatever_its_words(join):
    outcomes = [*CRASHES, None, "never reached"]
    join(outcomes)
    assert outcomes == ["never reached"]


def test_a_head_that_keeps_crashing_is_an_error_with_its_last_words(join):
    with pytest.raises(UsageError, match=r"(?s)Cannot join.*zombie"):
        join([*CRASHES, CRASHES[1], None])


def test_any_other_failure_is_an_error_at_once(join):
    with pytest.raises(UsageError, match="Version mismatch"):
        join(["Version mismatch", None])
