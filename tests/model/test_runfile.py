import os

import pytest
from msgspec.structs import replace

import feedrate
from benchmarks.accuracy.schedules import SCHEDULES
from feedrate.commands import runs
from feedrate.commands.machine import describe_machine
from feedrate.model import runfile
from feedrate.model.redact import redact_value
from feedrate.model.result import Caveat, Result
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

    (tmp_path / "run.json").write_text(earlier := runfile.encode(run) + " ")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(feedrate.FeedrateError, match="No space left"):
        runfile.save(run, tmp_path / "run.json")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"run.json": earlier}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "was cut short after 200 bytes"),
        (lambda text: text[:5], "cut short"),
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


@pytest.mark.parametrize(
    ("name", "value", "kept"),
    [
        ("AWS_SECRET_ACCESS_KEY", "abc", "***"),
        ("HF_TOKEN", "abc", "***"),
        ("options", "{'password': 'abc'}", "***"),
        ("url", "s3://user:abc@bucket/x", "s3://***@bucket/x"),
        ("url", "https://host/x?Signature=abc", "https://host/x?***"),
        ("url", "s3://user:a/b+c@bucket/x", "s3://***@bucket/x"),
        ("url", "s3://user:open sesame/2@bucket/x", "s3://***@bucket/x"),
        ("url", "ftp://user:12 34@host", "ftp://***@host"),
        ("note", "see http://host:80, or ask me@home", "see http://host:80, or ask me@home"),
        ("url", "http://host:80/x@1", "http://host:80/x@1"),
        ("PGPASSWORD", "abc", "***"),
        ("OPENAI_KEY", "abc", "***"),
        ("accessToken", "abc", "***"),
        ("header", "Bearer a1.b2", "Bearer ***"),
        ("db_pass", "abc", "***"),
        ("GITHUB_PAT", "abc", "***"),
        ("KEY", "abc", "***"),
        ("wandb_key", "0123456789abcdef", "***"),
        ("login", "hf_" + "aB" * 17, "***"),
        ("script", "train --password 'a b' --epochs 3", "train --password *** --epochs 3"),
        ("sort_key", "length", "length"),
        ("key", "train/shard-000001.tar", "train/shard-000001.tar"),
        ("first_pass", "True", "True"),
        ("PATH", "/bin", "/bin"),
        (
            "model",
            "hf_bert_base_uncased_with_a_very_long_name",
            "hf_bert_base_uncased_with_a_very_long_name",
        ),
        ("max_tokens", "512", "512"),
        ("TOKENIZERS_PARALLELISM", "false", "false"),
    ],
)
def test_credentials_are_hidden_and_other_values_are_not(name, value, kept):
    assert redact_value(name, value) == kept


def test_no_credential_is_anywhere_in_a_run_that_was_handed_over(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hush-inherited")
    monkeypatch.setenv("DB_PASSWORD", "failed")
    options = {"env": {"API_KEY": "hush-env"}, "arg": {"options": "{'password': 'hush-arg'}"}}
    words = ["--", "train.py", "--token", "hush-flag", "--api-key=hush-joined", "--epochs", "3"]
    words[2:2] = ["https://me:hush%2Bplain@host", "-H", "Authorization: Token hush-header"]
    words[2:2] = ["-c", "train --password hush-shell", "--key", "hush-0123456789abcdef"]
    echoed = "hush-inherited hush-env hush-arg hush-flag hush-joined hush-set hush-url"
    echoed += " hush+plain hush-shell hush-0123456789abcdef"
    failed = Result(
        name="s3://me:hush-url@bucket/data",
        settings={"secret": "hush-set", "url": "s3://me:hush-url@bucket", "workers": 2},
        status="failed",
        reason=f'File "{tmp_path}/a.py"\n  connect(password="hush-code")\nValueError: {echoed}',
        warnings=[Caveat("possible-hang", "GET https://host/x?sig=hush-query")],
    )
    raw = replace(run, command=[*runs.command_line(["watch"], options), *words], results=[failed])
    monkeypatch.setenv("PWD", str(tmp_path))
    shared = runs.hand_over(raw, tmp_path / "run.json")
    assert "hush" not in (tmp_path / "run.json").read_text()
    assert feedrate.load(tmp_path / "run.json") == shared
    assert shared.command[-5:] == ["--token", "***", "--api-key=***", "--epochs", "3"]
    assert shared.results[0].settings == {"secret": "***", "url": "s3://***@bucket", "workers": 2}
    assert f"{tmp_path}/a.py" in shared.results[0].reason


def test_a_tfrecord_file_that_begins_like_json_is_not_taken_for_a_run(tmp_path):
    (tmp_path / "shard").write_bytes(int.from_bytes(b'{"', "little").to_bytes(8, "little"))
    assert not runfile.may_be_one(tmp_path / "shard")


def test_a_run_without_credentials_is_handed_over_as_it_is(run):
    assert runs.hand_over(run, None) == run
