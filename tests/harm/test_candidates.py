"""Whatever a copy of the loader does, the job keeps its records, its files and its processes."""

import multiprocessing
import os
import signal
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import psutil
import pytest

from feedrate.agent.experiment import forks
from feedrate.agent.experiment.candidate_loaders import CandidateError, Forked, InProcess


def run_out(candidate):
    try:
        candidate.restart()
        while candidate.next():
            pass
    finally:
        candidate.close()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "crashed"),
        (lambda: time.sleep(600), "no item came"),
    ],
)
def test_a_fork_that_fails_is_reported_and_ends_by_itself(shell, monkeypatch, fault, words):
    monkeypatch.setattr(forks, "GRACE_SECONDS", 0.1)
    noted = shell.folder / "pid"

    def items():
        noted.write_text(str(os.getpid()))
        yield fault()

    candidate = Forked(items, 1.5 if "came" in words else 60)
    with pytest.raises(CandidateError, match=words):
        run_out(candidate)
    shell.wait_until(lambda: is_gone(candidate.pid) and is_gone(int(noted.read_text())))


def test_the_job_leaves_behind_a_copy_that_hangs_in_its_own_process():
    freed = threading.Event()
    with pytest.raises(CandidateError, match="no item came"):
        run_out(InProcess(lambda: iter(freed.wait, True), 0.1, tuple))
    freed.set()


def test_a_copy_that_runs_to_its_end_leaves_what_the_job_owns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").write_text("abcdef")
    stop = multiprocessing.Event()

    def items(helper):
        with tempfile.TemporaryDirectory(dir=".") as folder, open("data", "r+b", 0) as data:
            Path(folder, "shard").touch()
            while record := data.read(1):
                with open("log", "ab") as log:
                    log.write(record)
                Path("draft").write_bytes(record)
                os.replace("draft", "position")
                Path(f"cached-{record.decode()}").write_bytes(record)
                yield folder, record
        stop.set()
        os.kill(helper.pid, signal.SIGKILL)

    with subprocess.Popen(["sleep", "600"]) as helper:
        try:
            folder, _ = next(own := items(helper))
            run_out(Forked(lambda: own, 60))
            assert (stop.is_set(), helper.poll(), os.listdir(folder)) == (False, None, ["shard"])
            files = [Path(name).read_text() for name in ("log", "position", "cached-f")]
            assert files == ["a", "a", "f"]
            assert b"".join(record for _, record in own) == b"bcdef"
        finally:
            helper.kill()


def test_a_file_that_a_copy_makes_appears_only_once_it_is_whole(tmp_path):
    def items():
        with open(tmp_path / "sample", "w") as file:
            file.write("half")
            file.flush()
            yield
            file.write(" and half")
        open(tmp_path / "dropped", "wb").write(b"whole")  # noqa: SIM115
        yield (tmp_path / "sample").read_text()

    candidate = Forked(items, 60)
    try:
        candidate.restart()
        assert (candidate.next(), (tmp_path / "sample").exists()) == (True, False)
        assert candidate.next()
    finally:
        candidate.close()
    found = {each.name: each.read_text() for each in tmp_path.iterdir()}
    assert found == {"sample": "half and half", "dropped": "whole"}
