"""Awkward paths, and folders that others use too."""

import json
import os
import sys

import pytest

import feedrate
from feedrate.model import runfile

ONE_TRIAL = ("--steps", 10**9, "--budget", "1.5s")


@pytest.mark.parametrize("name", ["é t", os.fsdecode(b"\xe9 t")], ids=["utf-8", "latin-1"])
def test_every_path_may_have_spaces_and_accents(shell, name):
    shell.folder = shell.folder.rename(shell.folder.with_name(name))
    shell.temporary = shell.temporary / name
    shell.temporary.mkdir()
    shell.env["TMPDIR"] = str(shell.temporary)
    (shell.folder / "pipe.py").rename(shell.folder / "mé p.py")
    (shell.folder / "vé n").symlink_to(sys.prefix)
    python = shell.folder / "vé n" / os.path.relpath(sys.executable, sys.prefix)
    files = ("--python", python, "-o", f"{name}.json", "--trace", f"{name}.trace")
    done = shell.run("measure", "mé p.py:numbers", *ONE_TRIAL, *files)
    assert done.returncode == 0, done.stderr
    assert runfile.load(shell.folder / f"{name}.json").results[0].status == "ok"
    assert json.loads((shell.folder / f"{name}.trace").read_text())["traceEvents"]


def test_a_command_is_not_disturbed_by_another_with_the_same_output(shell):
    with shell.in_third_trial() as (process, _):
        with shell.start("measure", "pipe.py:numbers", *ONE_TRIAL, "-o", "run.json") as other:
            other.communicate(timeout=100)
        assert (other.returncode, shell.saved().results[0].name) == (0, "pipe.py:numbers")
        (shell.folder / "run.json").chmod(0o600)
        process.terminate()
        process.communicate(timeout=100)
    assert len(shell.saved().results[0].trials) == 2
    assert (shell.folder / "run.json").stat().st_mode & 0o777 == 0o600
    assert shell.leftovers() == []


@pytest.mark.parametrize("command", ["measure", "diagnose"])
def test_the_users_code_has_its_own_temporary_folder_and_standard_library(shell, command):
    shell.write(
        "clearing.py",
        """
        import os, shutil, tempfile
        from pipe import numbers
        work = os.path.join(tempfile.gettempdir(), "work")
        assert not os.path.islink(work) and shutil.rmtree.__code__.co_filename == shutil.__file__
        shutil.rmtree(work)
        os.makedirs(os.path.join(work, "new"))
        """,
    )
    (shell.temporary / "work" / "old").mkdir(parents=True)
    words = ("clearing.py:numbers", *ONE_TRIAL)
    if command == "diagnose":
        words = ("--", sys.executable, "clearing.py")
    with shell.start(command, *words) as process:
        _, errors = process.communicate(timeout=100)
    assert "Traceback" not in errors
    assert shell.leftovers() == [shell.temporary / "work"]
    assert os.listdir(shell.temporary / "work") == ["new"]


def test_a_file_named_like_a_module_of_pythons_is_not_run(shell, monkeypatch):
    for name in ("signal", "socket", "enum"):
        shell.write(f"{name}.py", "raise SystemExit('the file in the current folder ran')")
    monkeypatch.chdir(shell.folder)
    run = feedrate.measure("pipe.py:numbers", steps=10**9, budget=0.5)
    assert run.results[0].status == "ok"


def test_a_program_that_is_no_python_leaves_no_folder(shell):
    assert shell.run("measure", "pipe.py:numbers", "--python", "true").returncode == 2
    assert shell.leftovers() == []


def test_the_new_processes_of_a_jobs_copy_find_the_agent_without_its_path(shell):
    shell.write(
        "train.py",
        """
        import os, subprocess, sys, time, feedrate
        os.environ["PYTHONPATH"], script = os.getcwd(), os.getpid()

        class Loader:
            def __iter__(self):
                if os.getpid() != script:
                    look = "import _feedrate_agent; open('found', 'w')"
                    subprocess.run([sys.executable, "-c", look])
                return iter(range(10**9))

        for _ in feedrate.watch(Loader()):
            time.sleep(0.01)
        """,
    )
    shell.run("diagnose", "--stop", "--budget", "2s", "--", sys.executable, "train.py")
    assert (shell.folder / "found").exists()
