"""`feedrate watch` does no harm, and reports whatever becomes of the script."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

# Plain Python, as a framework takes seconds to import.
LOOP = """
    import itertools, os, signal, sys, time
    import feedrate

    def read():
        for number in itertools.count():
            time.sleep(0.002)
            yield number

    for step in feedrate.watch(read()):
        {}
"""


def watch(shell, *words):
    done = shell.run("watch", "-o", "run.json", *words)
    return done, json.loads((shell.folder / "run.json").read_text())


def test_the_script_keeps_its_streams_its_exit_code_and_its_sitecustomize(shell):
    shell.write("site/sitecustomize.py", "MINE = True")
    shell.env["PYTHONPATH"] = str(shell.folder / "site")
    code = "import sys, sitecustomize as s; print(s.MINE, input(), sys.argv, sys.path); exit(7)"
    command = [sys.executable, "-c", code, "-o", "--steps"]
    alone = subprocess.run(command, input="in", env=shell.env, text=True, capture_output=True)
    with shell.start("watch", "--", *command, stdin=subprocess.PIPE) as process:
        output, report = process.communicate("in", timeout=100)
    assert (process.returncode, output) == (7, alone.stdout)
    assert "no loader of PyTorch, tf.data, Grain, Keras or Ray Data" in report
    assert shell.leftovers() == []


def test_an_isolated_interpreter_is_not_observed(shell):
    done, run = watch(shell, "--", sys.executable, "-I", "-c", "pass")
    assert (done.returncode, done.stdout) == (0, "")
    assert (run["diagnosis"]["verdict"], run["diagnosis"]["stall_share"]) == ("unknown", None)
    assert "python -I" in done.stderr


def test_secrets_in_the_command_are_not_saved(shell):
    given = ["--hf-token", "a", "--api_key=b", "-password", "c", "--lr=1", "s3://me:d@host/e"]
    hidden = ["--hf-token", "***", "--api_key=***", "-password", "***", "--lr=1", "s3://***@host/e"]
    _, run = watch(shell, "--", "true", *given)
    assert run["command"][-len(given) :] == hidden


def test_a_killed_script_is_reported_to_its_last_item(shell):
    shell.write("t.py", LOOP.format("if step == 29: os.kill(os.getpid(), signal.SIGKILL)"))
    done, run = watch(shell, "--trace", "t.json", "--", sys.executable, "t.py")
    assert done.returncode == -signal.SIGKILL
    assert run["results"][0]["loop"]["items"] == 30
    assert "ended by a signal" in done.stderr
    events = json.loads((shell.folder / "t.json").read_text())["traceEvents"]
    assert sum(event.get("cat") == "wait" for event in events) == 29


@pytest.mark.parametrize("lost", ["run", "trace", "page"])
def test_a_file_that_cannot_be_saved_costs_neither_the_others_nor_the_report(shell, lost):
    files = {"run": "run/r.json", "trace": "trace/t.json", "page": "page/p.html"}
    for folder in files:
        (shell.folder / folder).mkdir()
    shell.write("t.py", LOOP.format(f"if step == 29: os.rmdir({lost!r}); break"))
    options = ["-o", files["run"], "--trace", files["trace"], "--html", files["page"]]
    done = shell.run("watch", *options, "--", sys.executable, "t.py")
    assert done.returncode == 2
    assert "t.py" in done.stderr
    assert files[lost] in done.stderr
    assert {name for name in files if not (shell.folder / files[name]).exists()} == {lost}


SAVING = """
    import feedrate, time
    try:
        for step in feedrate.watch(range(10**6)):
            time.sleep(0.002)
            if step % 25 == 24:
                with open("last.pt", "w") as file:
                    time.sleep(1)
                    file.write("whole")
    finally:
        print("finally")
"""


def test_stop_ends_the_script_between_two_steps_and_its_shell_starts_nothing_more(shell):
    shell.write("t.py", SAVING)
    job = f"{sys.executable} t.py | cat; echo next job"
    done, run = watch(shell, "--steps", 25, "--stop", "--", "sh", "-c", job)
    assert (done.returncode, run["results"][0]["loop"]["items"]) == (0, 25)
    assert (done.stdout, (shell.folder / "last.pt").read_text()) == ("finally\n", "whole")
    assert "SIGTERM" not in done.stderr


def test_a_shell_below_a_launcher_starts_nothing_more_either(shell):
    shell.write("t.py", LOOP.format("pass"))
    job = f"{sys.executable} t.py; echo next job"
    shell.write("launch.py", f"import subprocess\nsubprocess.run({job!r}, shell=True)")
    done, _ = watch(shell, "--steps", 25, "--stop", "--", sys.executable, "launch.py")
    assert (done.returncode, "next job" in done.stdout) == (0, False)


def test_stop_ends_every_rank_at_the_same_step(shell):
    script = """
        import feedrate, multiprocessing, os, time

        def train(barrier):
            try:
                for step in feedrate.watch(range(10**6)):
                    time.sleep(0.002)
                    barrier.wait()
            finally:
                os.write(1, b"%d " % step)

        if __name__ == "__main__":
            context = multiprocessing.get_context("spawn")
            barrier = context.Barrier(3)
            ranks = [context.Process(target=train, args=[barrier]) for _ in range(3)]
            for action in ("start", "join"):
                for rank in ranks:
                    getattr(rank, action)()
    """
    shell.write("t.py", script)
    done, _ = watch(shell, "--steps", 25, "--stop", "--", sys.executable, "t.py")
    first, *others = done.stdout.split()
    assert (done.returncode, others) == (0, [first, first])


def test_a_script_that_fetches_in_a_thread_gets_its_signal_between_two_writes(shell):
    shell.write("saving.py", SAVING)
    shell.write(
        "t.py",
        "from threading import *\nThread(target=__import__, args=['saving']).start()",
    )
    done, _ = watch(shell, "--steps", 25, "--stop", "--", sys.executable, "t.py")
    assert (done.returncode, (shell.folder / "last.pt").read_text()) == (0, "whole")
    assert "It gets SIGTERM" in done.stderr


def test_without_stop_the_report_comes_and_the_script_goes_on(shell):
    shell.write("t.py", LOOP.format("if os.path.exists('go'): sys.exit(5)"))
    words = ("--for", "0.5s", "--every", "0.1s", "--", sys.executable, "t.py")
    with shell.start("watch", *words) as process:
        try:
            lines = iter(process.stderr)
            assert next(lines).startswith("feedrate: ")
            assert any("of its time to data" in line or "Not observed" in line for line in lines)
            assert process.poll() is None
        finally:
            (shell.folder / "go").touch()
        assert process.wait(100) == 5


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_script_once(shell, send):
    script = """
        import signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
        print(flush=True)
        while signal.sigwait([signal.SIGINT, signal.SIGUSR1]) == signal.SIGINT:
            print("interrupted", flush=True)
    """
    shell.write("t.py", script)
    with shell.start("watch", "--", sys.executable, "t.py", start_new_session=True) as process:
        try:
            process.stdout.readline()
            send(process.pid, signal.SIGINT)
            assert process.stdout.readline() == "interrupted\n"
            process.send_signal(signal.SIGUSR1)
            assert (process.stdout.read(), process.wait(100)) == ("", 0)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["watch"], "Name the command"),
        (["watch", "--", "no-such-program"], "Cannot run no-such-program"),
        (["watch", "--stop", "--", "true"], "Give --steps or --for"),
        (["watch", "-o", "t.py", "--", "python", "t.py"], "would overwrite"),
        (["diagnose", "python", "t.py"], "Put a command after --"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(shell, words, cause):
    shell.write("t.py", "")
    done = shell.run(*words)
    assert done.returncode == 2
    assert cause in done.stderr
