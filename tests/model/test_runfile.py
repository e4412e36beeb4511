import json
import os
import pickle

import pytest

import feedrate
from benchmarks.accuracy.schedules import SCHEDULES
from feedrate.api.invocation import hand_over
from feedrate.model import runfile
from feedrate.runners.machine import describe_machine
from tests.timing.fakes import measure_schedule


@pytest.fixture(scope="module")
def run():
    results = [measure_schedule(SCHEDULES["epoch-restarts"])]
    machine = describe_machine(None)
    return feedrate.Run(command=["feedrate", "é"], started="", machine=machine, results=results)


def test_a_saved_run_loads_whole(run, tmp_path):
    runfile.save(run, tmp_path / "run.json")
    assert feedrate.load(tmp_path / "run.json") == run


def test_neither_the_order_of_keys_nor_a_default_left_out_changes_a_run(run, tmp_path):
    raw = json.loads(runfile.encode(run))
    (result,) = raw["results"]
    del raw["interrupted"], result["best"], result["covered_seconds"]
    (tmp_path / "run.json").write_text(json.dumps(raw, sort_keys=True))
    loaded = feedrate.load(tmp_path / "run.json")
    assert loaded.rows()[0]["best"] is False
    assert list(json.loads(runfile.encode(loaded))) == list(json.loads(runfile.encode(run)))
    assert list(vars(loaded.results[0])) == list(vars(run.results[0]))
    assert pickle.loads(pickle.dumps(loaded)) == loaded


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_run_saved_again_by_an_editor_loads(run, tmp_path, encoding):
    (path := tmp_path / "run").write_text(runfile.encode(run), encoding=encoding, newline="\r\n")
    assert feedrate.load(path) == run
    assert runfile.may_be_one(path)
    runfile.save(run, path)
    assert path.read_text() == runfile.encode(run)


def test_a_failed_save_leaves_the_earlier_file_and_nothing_else(run, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "run.json").write_text(earlier := runfile.encode(run) + " ")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(feedrate.FeedrateError, match="No space left"):
        runfile.save(run, tmp_path / "run.json")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"run.json": earlier}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "damaged or cut short: .* line"),
        (lambda text: text[:5], 'lacks "format"'),
        (lambda text: "", "is empty"),
        (lambda text: "name,rate", "not a run file"),
        (lambda text: text + text, "damaged"),
        (lambda text: text.replace('"value": ', '"value": NaN, "was": '), "holds NaN"),
        (lambda text: text.replace('"value": ', '"value": 1e999, "was": '), "holds 1e999"),
        (lambda text: "[1, 2]", "not a run file"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "Upgrade feedrate"),
        (lambda text: text.replace('"status": "ok"', '"status": 3'), "status"),
    ],
)
def test_a_bad_run_file_gets_a_message_that_names_the_cause(run, tmp_path, change, message):
    (tmp_path / "run.json").write_text(change(runfile.encode(run)))
    with pytest.raises(feedrate.FeedrateError, match=message):
        feedrate.load(tmp_path / "run.json")


@pytest.mark.parametrize("data", [b'{"\0\0\0\0\0\0', b'{"text": "a"}\n'], ids=["tfrecord", "jsonl"])
def test_data_that_begins_like_json_is_not_taken_for_a_run(tmp_path, data):
    (tmp_path / "shard").write_bytes(data)
    assert not runfile.may_be_one(tmp_path / "shard")


def test_a_run_without_credentials_is_handed_over_as_it_is(run):
    assert hand_over(run, None) == run
