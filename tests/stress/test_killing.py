"""Whichever process is killed, finished work is kept and nothing is left."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest


@pytest.mark.parametrize(("victim", "words"), [("trial", "memory runs out"), ("parent", "killed")])
def test_a_killed_process_fails_its_case_and_the_finished_trials_are_kept(shell, victim, words):
    with shell.in_third_trial() as (process, trial):
        # So the system picks the trial, and not the controller.
        assert Path(f"/proc/{trial.pid}/oom_score_adj").read_text() == "1000\n"
        (trial if victim == "trial" else trial.parent()).kill()
        (shell.folder / "go").touch()
        _, errors = process.communicate(timeout=100)
    assert process.returncode == 1
    assert words in errors
    (result,) = shell.saved().results
    assert (result.status, result.rate, len(result.trials)) == ("failed", None, 2)
    assert shell.leftovers() == []


def test_the_controller_cleans_up_in_place_of_a_killed_supervisor(shell):
    with shell.in_third_trial() as (process, trial):
        trial.parent().parent().kill()
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=100)
    assert len(shell.saved().results[0].trials) == 2
    assert shell.leftovers() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_hang_up_or_a_held_ctrl_c_still_saves_the_run(shell, number):
    with shell.in_third_trial() as (process, _):
        for _ in range(50):
            process.send_signal(number)
            time.sleep(0.002)
        _, errors = process.communicate(timeout=100)
    assert process.returncode == 130, errors
    run = shell.saved()
    assert (run.interrupted, len(run.results[0].trials)) == (True, 2)
    assert shell.leftovers() == []


def test_ctrl_c_before_a_diagnosis_has_a_trial_still_saves_a_run(shell):
    with shell.held("diagnose", "pipe.py:wait", "--trace", "t.json", "-o", "run.json") as held:
        held[0].send_signal(signal.SIGINT)
        _, errors = held[0].communicate(timeout=100)
    assert held[0].returncode == 130, errors
    assert shell.saved().interrupted
    assert shell.leftovers() == []


def test_a_script_that_was_to_be_diagnosed_outlives_a_killed_feedrate(shell):
    script = (sys.executable, "-c", "import pipe; pipe.wait(); open('finished', 'w')")
    with shell.held("diagnose", "--", *script) as (process, _):
        process.kill()
        shell.wait_until(lambda: not any(shell.temporary.iterdir()))
        (shell.folder / "go").touch()
        shell.wait_until(lambda: shell.leftovers() == [])
    assert (shell.folder / "finished").exists()


def test_killing_a_watched_jobs_whole_group_leaves_no_folder(shell):
    script = (sys.executable, "-c", "import pipe; pipe.wait()")
    with shell.held("watch", "--", *script) as (process, _):
        os.killpg(process.pid, signal.SIGKILL)
        shell.wait_until(lambda: shell.leftovers() == [])
