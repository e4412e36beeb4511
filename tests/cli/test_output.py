"""What is printed reads well anywhere, and nothing that happens to it loses finished work."""

import contextlib
import fcntl
import io
import os
import pty
import struct
import termios
import time
from dataclasses import replace

import pytest

import feedrate
from feedrate.agent.errors import DataError
from feedrate.api.generate import generate
from feedrate.datasets import catalog
from feedrate.model import runfile
from feedrate.report import text
from feedrate.timing import experiment
from tests.report.stored import FOLDER, NAMES, stored

SOURCE = """
    import time
    from feedrate.agent.errors import DataError

    def make(damaged=False):
        while True:
            if damaged:
                raise DataError("a.tfrecord is unreadable.")
            time.sleep(0.001)
            yield 1
"""
QUICK = ("--steps", 200, "--budget", "3s")


def drawn(run, encoding):
    text.draw(run, file := io.TextIOWrapper(io.BytesIO(), encoding), width=80)
    return file.buffer.getvalue().decode(encoding).splitlines()


def on_a_terminal(shell, *arguments, **variables):
    shell.env = {k: v for k, v in shell.env.items() if "COLOR" not in k} | variables
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with shell.start(*arguments, stdout=theirs, stderr=theirs), open(ours, "rb", 0) as screen:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while data := screen.read(4096):
                shown += data
    return shown.decode()


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize("name", NAMES)
def test_a_report_fits_80_columns_with_long_names_and_in_any_locale(name, encoding):
    run, path = stored(name), "/mnt/shared/projects/vision/datasets/imagenet-2012/train-shards"
    versions = dict.fromkeys(("python", "numpy", "pyarrow", "tensorflow", "torch", "jax"), "2.22.0")
    run = replace(run, machine=replace(run.machine, versions=versions))
    if run.dataset:
        run = replace(run, dataset=replace(run.dataset, path=path))
    if name == "measure":
        run = replace(run, results=[replace(run.results[0], name=path)])
    lines = drawn(run, encoding)
    assert len(lines) > 3
    assert [
        line for line in lines if len(line) > 80 or line != line.rstrip() or "\x1b" in line
    ] == []


def test_a_terminal_gets_colour_unless_it_declines(shell):
    report, yellow = ("report", FOLDER / "cores.json"), "\x1b[33m"
    assert yellow in on_a_terminal(shell, *report, TERM="xterm")
    assert yellow not in on_a_terminal(shell, *report, TERM="xterm", NO_COLOR="1")
    shell.write("source.py", SOURCE)
    shown = on_a_terminal(shell, "measure", "source.py:make", *QUICK, TERM="dumb")
    assert "records/s" in shown.splitlines()[0]
    assert "\x1b" not in shown


def test_an_error_is_wrapped_between_words_on_a_terminal_alone(shell):
    arguments = ("report", "run.json", "--format", "a-format-that-there-is-not")
    (logged,) = shell.run(*arguments).stderr.splitlines()
    shown = on_a_terminal(shell, *arguments)
    assert max(map(len, shown.splitlines())) <= 80 < len(logged)
    assert shown.split() == logged.split()


def test_a_reader_that_has_left_changes_neither_the_files_nor_the_exit_code(shell):
    shell.write("source.py", SOURCE)
    reader, writer = os.pipe()
    os.close(reader)
    files = ("-o", "run.json", "--html", "run.html")
    with shell.start(
        "measure", "source.py:make", *QUICK, "-v", *files, stdout=writer, stderr=writer
    ) as process:
        os.close(writer)
    assert process.returncode == 0
    assert (
        feedrate.load(shell.folder / "run.json").started in (shell.folder / "run.html").read_text()
    )


def test_output_that_finds_no_room_is_an_error(shell):
    with open("/dev/full", "w") as full, shell.start("--version", stdout=full) as process:
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 2
    assert errors == "feedrate: Cannot write to standard output: No space left on device.\n"


def test_a_run_that_cannot_be_saved_is_still_shown(shell):
    saved = FOLDER / "measure.json"
    done = shell.run("compare", saved, saved, "-o", "/dev/full", "--html", "page.html")
    assert done.returncode == 2
    assert "the baseline's rate" in done.stdout
    assert "No space left" in done.stderr
    assert (shell.folder / "page.html").exists()


def test_damage_in_the_middle_of_a_sweep_keeps_the_cases_before_it(shell):
    shell.write("source.py", SOURCE)
    sweep = ("measure", "source.py:make", *QUICK, "-o", "run.json", "--set")
    done = shell.run(*sweep, "damaged=False,True")
    assert done.returncode == 2
    assert "a.tfrecord is unreadable" in done.stderr
    assert "damaged=False" in done.stdout
    sound, damaged = feedrate.load(shell.folder / "run.json").results
    assert (sound.status, sound.warnings[0].code, damaged.rate) == ("ok", "unfinished", None)


def test_an_error_before_any_rate_leaves_an_earlier_run_alone(shell):
    shell.write("source.py", SOURCE)
    (output := shell.folder / "run.json").write_text(earlier := runfile.encode(stored("measure")))
    with pytest.raises(DataError):
        feedrate.measure(f"{shell.folder}/source.py:make", args={"damaged": True}, output=output)
    assert output.read_text() == earlier


def test_a_long_measurement_is_saved_between_its_trials(tmp_path, monkeypatch):
    monkeypatch.setattr(experiment, "EVERY_SECONDS", 0.0)
    output, seen = tmp_path / "run.json", tmp_path / "seen.json"

    def make():
        if output.exists():
            seen.write_bytes(output.read_bytes())
        while True:
            yield time.sleep(0.001)

    run = feedrate.measure(make, steps=200, budget="5s", output=output)
    assert feedrate.load(seen).interrupted
    assert 0 < len(feedrate.load(seen).results[0].trials) < len(run.results[0].trials)
    assert feedrate.load(output) == run


def test_a_dataset_is_opened_once_and_a_preset_fits_each_sides_batch(tmp_path, monkeypatch):
    generate("table-parquet", tmp_path / "data", records=2000)
    opened, real = [], catalog.open_dataset
    monkeypatch.setattr(catalog, "open_dataset", lambda path: opened.append(path) or real(path))
    sides = {"settings": {"batch_size": 4}, "candidate_settings": {"batch_size": 8}}
    seen = []

    def stop(sides, *_):
        seen.extend(sides.cases)
        raise DataError("far enough")

    monkeypatch.setattr("feedrate.comparison.live.compare_live", stop)
    with pytest.raises(DataError, match="far enough"):
        feedrate.compare(tmp_path / "data", step_time="cosmoflow-h100", **sides)
    assert [case.step_seconds for case in seen] == pytest.approx([0.014, 0.028])
    assert len(opened) == 1
