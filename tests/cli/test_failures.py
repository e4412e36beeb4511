"""What goes wrong ends in a clear message, with finished work kept and nothing left behind."""

import signal
import sys

import pytest

import feedrate

FAULTS = """
    import ctypes, os, signal, subprocess, threading, time

    def stuck_here():
        threading.Event().wait()

    def make(fault):
        for number in range(10**9):
            time.sleep(0.001)
            if number == 20:
                if fault == "raise":
                    raise ValueError("bad \\x1b[31m row")
                if fault == "segfault":
                    ctypes.string_at(0)
                if fault == "kill":
                    if os.fork() == 0:
                        stuck_here()
                    os.kill(os.getpid(), signal.SIGKILL)
                if fault == "exit":
                    os._exit(7)
                if fault == "hang":
                    if os.fork() == 0:
                        time.sleep(600)
                    stuck_here()
            yield number

    def messy():
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        with open("trials", "a") as log:
            log.write("x")
        if os.path.getsize("trials") == 3:
            open("third", "w").close()
            stuck_here()
        return make(None)

    nothing, number, text = [], 3, "abc"
"""


@pytest.fixture(autouse=True)
def faults(shell):
    shell.write("pipe.py", FAULTS)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["no/such/path"], "no/such/path"),
        (["gone.py:make"], "no file gone.py"),
        (["gone.module:make"], "no module 'gone'"),
        (["pipe.py"], "pipe.py:NAME"),
        (["pipe.py:mkae"], "Did you mean 'make'"),
        (["pipe.py:nothing"], "empty"),
        (["pipe.py:number"], "gives int"),
        (["pipe.py:text"], "gives str"),
        (["pipe.py:make"], "--arg"),
        (["pipe.py:nothing", "--set", "workers=2"], "no setting 'workers'"),
        (["pipe.py:nothing", "--set", "workers"], "NAME=VALUE"),
        (["pipe.py:nothing", "--budget", "soon"], "such as 20ms"),
        (["pipe.py:nothing", "--step-time", "0"], "above zero"),
        (["pipe.py:nothing", "--step-time", "20"], "as in 20ms"),
        (["pipe.py:nothing", "--steps", "1"], "at least 2"),
        (["pipe.py:nothing", "--steps", "x"], "--steps"),
        (["pipe.py:nothing", "--steps", "5", "--epochs", "1"], "one of them"),
        (["pipe.py:nothing", "--limits"], "is for a dataset"),
        (["pipe.py:nothing", "--nonsense"], "--nonsense"),
        (["pipe.py:nothing", "-o", "no/folder/run.json"], "not a folder"),
        (["pipe.py:nothing", "-o", "pipe.py"], "overwrite the source"),
        (["pipe.py:nothing", "--python", "/no/python"], "Cannot run /no/python"),
        (["pipe.py:nothing", "--python", "false"], "needs feedrate"),
    ],
)
def test_bad_usage_gets_one_or_two_lines_and_exit_code_2(shell, arguments, words):
    done = shell.run("measure", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert len(done.stderr.splitlines()) <= 2


def test_a_missing_framework_gives_its_install_line(shell):
    shell.write("needs.py", "import sys\nsys.modules['torch'] = None\nimport torch")
    done = shell.run("measure", "needs.py:loader", "--python", sys.executable)
    assert done.returncode == 2
    assert done.stderr.endswith("pip install 'feedrate[torch]'\n")


def test_an_error_in_the_users_code_shows_their_traceback_alone(shell):
    done = shell.run("measure", "pipe.py:make", "--arg", "fault=raise")
    assert done.returncode == 1
    assert 'pipe.py", line 12, in make' in done.stderr
    assert r"ValueError: bad \x1b[31m row" in done.stderr
    assert done.stderr.count("File ") == 1


def test_a_crash_a_kill_or_a_hang_fails_its_own_case_alone(shell):
    faults = "fault=segfault,kill,exit,hang,none"
    run = shell.json("measure", "pipe.py:make", "--set", faults, "--budget", "2s", code=1)
    crashed, killed, exited, hung, healthy = run["results"]
    assert [result["status"] for result in run["results"]] == ["failed"] * 4 + ["ok"]
    assert "SIGSEGV" in crashed["reason"]
    assert "in make" in crashed["reason"]
    assert "SIGKILL" in killed["reason"]
    assert "code 7" in exited["reason"]
    assert "longer --budget" in hung["reason"]
    assert "in stuck_here" in hung["reason"]
    assert "A worker" in hung["reason"]
    assert (hung["rate"], hung["busy_cores"]) == (None, None)
    assert healthy["rate"]["value"] > 0


def test_a_hang_while_the_file_is_run_is_a_hang_too(shell):
    shell.write("slow.py", "import time\ntime.sleep(600)")
    assert 'slow.py", line 2' in shell.result("slow.py:x", "--budget", "1s", code=1)["reason"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_trials_that_had_ended(shell, number):
    options = ("--steps", 50, "--budget", "100s", "-o", "run.json")
    with shell.start("measure", "pipe.py:messy", *options) as process:
        shell.wait_until((shell.folder / "third").exists)
        process.send_signal(number)
        output, _ = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "Interrupted" in output
    run = feedrate.load(shell.folder / "run.json")
    assert run.interrupted
    assert run.results[0].status == "ok"
    assert len(run.results[0].trials) in (1, 2)
    assert shell.leftovers() == []


def test_nothing_outlives_a_killed_feedrate(shell):
    with shell.start("measure", "pipe.py:messy", "--steps", 50, "--budget", "100s") as process:
        shell.wait_until((shell.folder / "third").exists)
        assert len(shell.leftovers()) > 4
        process.kill()
    shell.wait_until(lambda: shell.leftovers() == [])
