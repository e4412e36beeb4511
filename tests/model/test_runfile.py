import os

import pytest

import feedrate
from benchmarks.accuracy.schedules import SCHEDULES
from feedrate.commands.machine import describe_machine
from feedrate.model import runfile
from feedrate.model.redact import redact_value
from tests.measuring.fakes import measure_schedule


@pytest.fixture(scope="module")
def run():
    results = [measure_schedule(SCHEDULES["epoch-restarts"])]
    machine = describe_machine(None)
    return feedrate.Run(command=["feedrate", "é"], started="", machine=machine, results=results)


def test_a_saved_run_loads_whole(run, tmp_path):
    runfile.save(run, tmp_path / "run.json")
    assert feedrate.load(tmp_path / "run.json") == run


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_run_saved_again_by_an_editor_loads(run, tmp_path, encoding):
    (tmp_path / "run.json").write_text(runfile.encode(run), encoding=encoding, newline="\r\n")
    assert feedrate.load(tmp_path / "run.json") == run


def test_a_failed_save_leaves_the_earlier_file_and_nothing_else(run, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "run.json").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(feedrate.FeedrateError, match="No space left"):
        runfile.save(run, tmp_path / "run.json")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"run.json": "earlier"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "cut short"),
        (lambda text: "[1, 2]", "not a run file"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "Upgrade feedrate"),
        (lambda text: text.replace('"status": "ok"', '"status": 3'), "status"),
    ],
)
def test_a_bad_run_file_gets_a_message_that_names_the_cause(run, tmp_path, change, message):
    (tmp_path / "run.json").write_text(change(runfile.encode(run)))
    with pytest.raises(feedrate.FeedrateError, match=message):
        feedrate.load(tmp_path / "run.json")


@pytest.mark.parametrize(
    ("name", "value", "kept"),
    [
        ("AWS_SECRET_ACCESS_KEY", "abc", "***"),
        ("HF_TOKEN", "abc", "***"),
        ("options", "{'password': 'abc'}", "***"),
        ("url", "s3://user:abc@bucket/x", "s3://***@bucket/x"),
        ("url", "https://host/x?Signature=abc", "https://host/x?***"),
        ("max_tokens", "512", "512"),
        ("TOKENIZERS_PARALLELISM", "false", "false"),
    ],
)
def test_credentials_are_hidden_and_other_values_are_not(name, value, kept):
    assert redact_value(name, value) == kept
