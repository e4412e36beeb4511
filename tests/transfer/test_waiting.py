"""Work that would go on after a call or a trial has ended, and checks made inside a framework."""

import subprocess
import sys

import pytest

import feedrate
from feedrate.microbench.transfer import transfer_benchmark
from feedrate.runners import allocators

JAX = """
from feedrate.microbench.frameworks.jax_calls import link
from feedrate.microbench.frameworks.arrays import Pattern
from feedrate.microbench.transfer.transfer_trial import TransferSource
from feedrate.model.transfer import ROUTES
route = next(each for each in ROUTES if (each.framework, each.path) == ("jax", "copy"))
source = TransferSource(route, "from-python", "float32", 16_000_000)
send = link(source).sender(Pattern(source.dtype, source.elements, 1).array())
print(all(send().is_ready() for _ in range(5)))
"""
SESSION = """
from feedrate.microbench.frameworks.tensorflow_calls import link
from feedrate.microbench.frameworks.arrays import PERIOD, Pattern
from feedrate.microbench.transfer.transfer_trial import TransferSource
from feedrate.model.transfer import ROUTES
route = next(each for each in ROUTES if each.path == "session")
for elements in (5, PERIOD, 2 * PERIOD + 5):
    session = link(TransferSource(route, "from-python", "int32", elements))
    pattern = Pattern("int32", elements, 1)
    for wrong in ([], [0], [elements // 2], [-1]):
        array = pattern.array()
        array[wrong] += 1
        print(int(session.holds(session.sender(array)(), pattern)), end="")
"""
ORPHAN = """
import os
from feedrate.microbench.transfer.server_process import Companion
companion = Companion()
print(companion.call(os.getpid) != os.getpid(), flush=True)
os.kill(os.getpid(), 9)
"""


def printed(code):
    """Returns only when every process that has the output's pipe has ended."""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=200)
    return done.stdout.strip() or done.stderr


def test_jax_has_the_bytes_when_a_send_returns():
    assert printed(JAX) == "True"


def test_a_session_notices_a_changed_element_in_any_part_of_its_variable():
    assert printed(SESSION) == "1000" * 3


@pytest.mark.skipif(bool(allocators.why_absent("tcmalloc")), reason="needs tcmalloc")
def test_tcmalloc_hands_back_no_block_in_a_trials_first_thirty_calls(monkeypatch):
    monkeypatch.setattr(transfer_benchmark, "MOST_TRIALS", 1)
    monkeypatch.setattr("feedrate.microbench.paired_trial.LEAD_IN_SECONDS", 0)
    run = feedrate.transfer(
        framework="torch", path="copy", direction="to-python", allocator="tcmalloc", iters=30
    )
    # One block that is faulted in again would be a thousand faults for each call.
    assert run.results[1].page_faults_per_item < 300


def test_the_worker_ends_when_its_trial_is_killed():
    assert printed(ORPHAN) == "True"
