"""Real DataLoaders that are suspended in turns. Nothing here depends on how fast they are."""

import random
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil
import pytest

from feedrate.agent.case import Case
from feedrate.agent.timeline.marks import Go, Length
from feedrate.agent.trial.sources import NamedSource
from feedrate.runners.local import LocalRunner
from feedrate.timing import suspension
from feedrate.timing.goal import Budget
from feedrate.timing.observer import Observer
from feedrate.timing.pair_side import Side
from feedrate.timing.slices import UnsoundSlicesError
from feedrate.timing.trial_plan import Plan

pytest.importorskip("torch")

SOURCE = """
import atexit, fcntl, mmap, os, random, signal, threading, time
import numpy as np, torch
from torch.utils.data import DataLoader, Dataset

def note(name, *words):
    with open(os.path.join(os.path.dirname(__file__), name), "a") as file:
        file.write(" ".join(map(str, words)) + "\\n")

class Records(Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        began = time.process_time()
        while time.process_time() < began + 0.01:
            pass
        drawn = random.random(), np.random.rand(), torch.rand(()).item()
        note("records", os.getppid(), index, *drawn)
        return index

def make():
    atexit.register(note, "ended", os.getpid())
    return DataLoader(Records(), batch_size=2, shuffle=True, num_workers=2)

def restless():
    def spin():
        while True:
            sum(range(1000))
            time.sleep(0.0001)
    threading.Thread(target=spin, daemon=True).start()
    return make()

def locking():
    with open(__file__) as file:
        while True:
            fcntl.flock(file, fcntl.LOCK_EX)
            for _ in range(100):
                time.sleep(0.01)
                yield 0
            fcntl.flock(file, fcntl.LOCK_UN)
            time.sleep(0.5)

def forking():
    # Each page makes a fork take longer.
    pages = mmap.mmap(-1, 200_000_000, mmap.MAP_PRIVATE)
    pages.write(bytes(len(pages)))
    while True:
        os.waitpid(os.fork() or os._exit(0), 0)
        note("forks", 1)
        yield 0

def told():
    signal.signal(signal.SIGCHLD, lambda *_: note("signals", 1))
    return make()
"""


@pytest.fixture
def case_of(tmp_path):
    (tmp_path / "source.py").write_text(SOURCE)
    return lambda name="make": Case(name, NamedSource(str(tmp_path / "source.py"), name, True))


def lines(path):
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def run_pair(case, monkeypatch, stretch):
    with LocalRunner() as runner:
        sides = [Side(case, 0.01, runner, Observer(), Budget(120)) for _ in range(2)]
        for side in sides:
            side.run_trial(Plan(Length(items=12), 1))
        for name in ("records", "ended"):
            Path(case.source.location).with_name(name).unlink(missing_ok=True)
        monkeypatch.setattr(
            suspension,
            "stretches_between_rests",
            lambda _: stretch and dict.fromkeys(sides, stretch),
        )
        plans = dict.fromkeys(sides, Plan(Length(seconds=0.75), 2.0))
        return list(suspension.SuspendedPair(runner, random.Random()).run(plans, 120).values())


def test_between_two_rests_the_cpu_time_is_that_of_the_records_delivered(
    case_of, monkeypatch, tmp_path
):
    counted, by_cpu_time = [], suspension._by_cpu_time
    monkeypatch.setattr(
        suspension, "_by_cpu_time", lambda *each: counted.append(each[2]) or by_cpu_time(*each)
    )
    run_pair(case_of(), monkeypatch, suspension.Stretch(1, 40, 0.4))
    made = defaultdict(set)
    for pid, *record in lines(tmp_path / "records"):
        made[pid].add(tuple(record))
    old, new = made.values()
    # The same records with the same random numbers: one batch, forty more, and four kept ready.
    assert old == new
    assert len(old) == 2 * (1 + 40 + 4)
    for cpu_seconds, records in counted:
        assert records == 80
        assert cpu_seconds > 0.75
    assert len(lines(tmp_path / "ended")) == 2


def test_the_time_for_which_a_side_is_suspended_is_not_in_its_rate(case_of, monkeypatch):
    stamps, suspend = [], suspension._SuspendedTrial.suspend
    monkeypatch.setattr(
        suspension._SuspendedTrial,
        "suspend",
        lambda self: stamps.append(time.perf_counter()) or suspend(self),
    )
    trials = run_pair(case_of(), monkeypatch, None)
    timed_seconds = [recording.timeline.timed_seconds for recording, _ in trials]
    assert min(timed_seconds) >= 0.75
    assert sum(timed_seconds) < stamps[-1] - stamps[0] + 0.2


def test_a_pipeline_that_never_rests_is_not_timed_by_its_cpu_time(case_of, monkeypatch):
    monkeypatch.setattr(suspension, "QUIET_SECONDS", 1.0)
    with pytest.raises(UnsoundSlicesError):
        run_pair(case_of("restless"), monkeypatch, suspension.Stretch(1, 40, 0.4))


def test_a_side_that_is_suspended_with_a_lock_is_let_go_and_no_trial_is_killed(
    case_of, monkeypatch, caplog
):
    with pytest.raises(UnsoundSlicesError):
        run_pair(case_of("locking"), monkeypatch, None)
    assert not caplog.records


def test_suspension_stops_the_workers_and_the_allowance_and_calls_no_handler(case_of, tmp_path):
    with LocalRunner() as runner, runner.start(case_of("told"), 60) as trial:
        trial.prepare()
        chunks = trial.run(Go(Length(), 0.05, is_suspended=True))
        next(chunks)
        processes = trial._meter.tree.refresh()
        trial.suspend()
        spent_seconds = trial.spent_seconds
        wait_until(lambda: all(each.status() == psutil.STATUS_STOPPED for each in processes))
        assert (len(processes), trial.spent_seconds) == (3, spent_seconds)
        trial.resume()
        for _ in range(5):
            next(chunks)
        assert (lines(tmp_path / "signals"), trial.holds_an_accelerator) == ([], False)
        trial.suspend()
    assert len(lines(tmp_path / "ended")) == 1


def test_a_worker_that_is_forked_across_a_short_suspension_is_resumed(case_of, tmp_path):
    forks = tmp_path / "forks"
    with LocalRunner() as runner, runner.start(case_of("forking"), 120) as trial:
        trial.prepare()
        next(trial.run(Go(Length(), 1.0, is_suspended=True)))
        for _ in range(40):
            trial.suspend()
            trial.resume()
            due = len(lines(forks)) + 2
            wait_until(lambda due=due: len(lines(forks)) >= due)


def wait_until(is_so):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)


KILLED = """
import os, signal, sys
from feedrate.agent.case import Case
from feedrate.agent.timeline.marks import Go, Length
from feedrate.agent.trial.sources import NamedSource
from feedrate.runners.local import LocalRunner

case = Case("", NamedSource(sys.argv[1], "make", True))
with LocalRunner() as runner, runner.start(case, 60) as trial:
    trial.prepare()
    next(trial.run(Go(Length(), 0.05)))
    trial.suspend()
    print(*(each.pid for each in trial._meter.tree.refresh()), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_suspended_trial_goes_on_to_its_end_if_feedrate_is_killed(case_of, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", KILLED, tmp_path / "source.py"],
        capture_output=True,
        timeout=120,
        check=False,
    )
    pids = list(map(int, done.stdout.split()))
    assert (done.returncode, len(pids)) == (-signal.SIGKILL, 3)
    wait_until(lambda: not any(map(psutil.pid_exists, pids)))
    assert lines(tmp_path / "ended") == [[str(pids[0])]]
