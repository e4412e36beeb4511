"""No output replaces a file of the user's."""

import gzip
import json
import pickle
import shutil
import tracemalloc

import pytest

import feedrate
from feedrate.agent.errors import DataError, UsageError
from feedrate.agent.spans import Activity
from feedrate.api import outputs, report
from feedrate.model import runfile
from feedrate.traces import perfetto
from tests.report.stored import FOLDER, stored

SOURCE = """
import time
open("ran", "w").close()
def naps():
    for number in range(50):
        time.sleep(0.001)
        yield number
def broken():
    raise ValueError("no data")
"""
THEIRS = {
    "train.py": b"import torch\n",
    "config.json": b'{"lr": 1, "notes": {"format": "feedrate-run"}}',
    "best.pt": pickle.dumps({"step": 5}),
    "index.html": b"<!doctype html><title>feedrate notes</title>",
    "NOTES.md": b"### Results\n",
    "labels.csv": b'"name","type"\n"a","cat"\n',
    "torch.json": b'{"traceEvents": []}',
    "shard.gz": gzip.compress(b"records"),
}


def ours(folder):
    """An output of each kind, and the way to check a path for that kind."""
    checks = {
        "run": lambda path, force=False: outputs.checked([], path, None, force),
        "trace": lambda path, force=False: outputs.checked([], None, path, force),
    }
    runfile.save(stored("measure"), folder / "run")
    perfetto.write(folder / "trace", Activity([]))
    for name in report.FORMATS:
        report.save(stored("measure"), name, folder / name)
        checks[name] = lambda path, force=False, name=name: report.checked(path, name, force)
    return checks


def test_an_output_replaces_only_an_earlier_one_of_its_kind(tmp_path):
    checks = ours(tmp_path)
    for name, content in THEIRS.items():
        (tmp_path / name).write_bytes(content)
    for kind, check in checks.items():
        for name in (*checks, *THEIRS):
            check(tmp_path / name, force=True)
            if name == kind:
                check(tmp_path / name)
                continue
            with pytest.raises(UsageError, match=r"would overwrite .* --force"):
                check(tmp_path / name)


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.iterdir()))
def test_every_report_of_every_kind_of_run_can_be_made_again(tmp_path, name):
    has_rates = name not in ("inspect", "trace")
    for each in report.FORMATS if has_rates else ("text", "markdown", "html", "csv"):
        report.save(stored(name), each, tmp_path / each)
        assert report.checked(tmp_path / each, each, force=False) == tmp_path / each


def test_an_empty_file_and_a_gzipped_trace_are_replaced(tmp_path):
    (path := tmp_path / "t.json.gz").touch()
    for _ in range(2):
        perfetto.write(path, Activity([]))
    assert json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] == []


def test_a_report_that_the_user_has_added_to_is_theirs(tmp_path):
    checks = ours(tmp_path)
    for name in ("markdown", "text"):
        with open(tmp_path / name, "a") as file:
            file.write("My conclusions.\n")
        with pytest.raises(UsageError, match="would overwrite"):
            checks[name](tmp_path / name)


@pytest.mark.parametrize(
    "arguments",
    [
        ("measure", "source:naps", "-o"),
        ("measure", "source:naps", "--html"),
        ("diagnose", "source:naps", "--trace"),
        ("compare", "source:naps", "source:naps", "-o"),
        ("micro", "source:naps", "-o"),
        ("cores", "-o"),
        ("transfer", "-o"),
        ("demo", "-o"),
        ("report", FOLDER / "measure.json", "-o"),
    ],
)
def test_a_command_refuses_before_any_work(shell, arguments):
    shell.write("source.py", SOURCE)
    shell.write("config.json", "{}")
    done = shell.run(*arguments, "config.json")
    assert (done.returncode, "--force" in done.stderr) == (2, True)
    assert (shell.folder / "config.json").read_text() == "{}"
    assert not (shell.folder / "ran").exists()


def test_force_replaces_any_file_but_the_source(shell):
    shell.write("source.py", SOURCE)
    for name in "abc":
        shell.write(name, "theirs")
    measure = ("measure", "source.py:naps", "--budget", "1s", "--force")
    assert shell.run(*measure, "-o", "a", "--html", "b", "--trace", "c").returncode == 0
    assert not any((shell.folder / name).read_text() == "theirs" for name in "abc")
    assert "overwrite the source" in shell.run(*measure, "-o", "source.py").stderr


def test_python_refuses_as_the_command_line_does(tmp_path):
    (path := tmp_path / "best.pt").write_bytes(b"weights")
    for call in (feedrate.measure, feedrate.diagnose, feedrate.watch):
        with pytest.raises(feedrate.FeedrateError, match="would overwrite"):
            call(range(9), output=path)
    assert path.read_bytes() == b"weights"
    list(feedrate.watch(range(99), output=path, quiet=True, force=True))
    assert feedrate.load(path).results


def test_a_file_that_the_watched_script_makes_is_not_replaced(shell):
    shell.write(
        "train.py",
        """
        import feedrate
        list(feedrate.watch(range(99)))
        open("metrics.json", "w").write("theirs")
        """,
    )
    done = shell.run("watch", "-o", "metrics.json", "--", shell.python, "train.py")
    assert (done.returncode, (shell.folder / "metrics.json").read_text()) == (2, "theirs")


def test_a_run_that_measured_nothing_leaves_the_earlier_outputs(shell):
    shell.write("source.py", SOURCE)
    ours(shell.folder)
    before = {name: (shell.folder / name).read_bytes() for name in ("run", "html", "trace")}
    files = ("-o", "run", "--html", "html", "--trace", "trace")
    for arguments, code in (
        (("watch", *files, "--", shell.python, "-c", "pass"), 0),
        (("measure", "source.py:broken", *files), 1),
    ):
        done = shell.run(*arguments)
        assert (done.returncode, "run keeps the earlier one" in done.stderr) == (code, True)
        assert {name: (shell.folder / name).read_bytes() for name in before} == before


def test_a_run_that_measured_nothing_replaces_one_like_it(tmp_path):
    shutil.copy(FOLDER / "measure.json", tmp_path / "good")
    for command in (["first"], ["second"]):
        for name in ("good", "empty"):
            outputs.save(feedrate.Run(command=command, results=[]), tmp_path / name)
    assert feedrate.load(tmp_path / "good") == stored("measure")
    assert feedrate.load(tmp_path / "empty").command == ["second"]


@pytest.mark.parametrize(
    ("start", "cause"), [(b'{"traceEvents": [', "is a trace"), (b'{"rows": [', "not a run file")]
)
def test_a_large_file_that_is_no_run_is_refused_unread(tmp_path, start, cause):
    with open(tmp_path / "large.json", "wb") as file:
        file.write(start + b"{}," * 2000)
        file.truncate(1 << 30)
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=cause):
            feedrate.load(tmp_path / "large.json")
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
