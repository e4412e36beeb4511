"""`measure` and `inspect` on files."""

import json
import shutil

import pyarrow as pa
import pytest

from feedrate.api.generate import generate
from feedrate.datasets import levels
from feedrate.datasets.catalog import open_dataset
from tests.datasets.test_arrow_ipc import ipc
from tests.datasets.test_text_tables import WRITERS


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sparse") / "data"
    generate("sparse-tfrecord", folder, records=4000)
    return folder


@pytest.mark.parametrize(
    ("path", "records"),
    [
        ("tfrecord/a8a_test.libsvm.tfrecords", 9865),
        ("tfrecord/tfx_taxi", 15000),
        ("parquet/alltypes_tiny_pages.parquet", 7300),
        ("petastorm/0.7.6", 100),
    ],
)
def test_real_files_are_measured_with_every_record_counted(shell, shared_data, path, records):
    run = shell.json("measure", shared_data / path, "--epochs", 2, "--budget", "3s")
    assert run["dataset"]["records"] == records
    assert run["results"][0]["trials"][0]["records"] == 2 * records
    assert run["results"][0]["rate"]["value"] > 0


@pytest.mark.parametrize(
    ("suffix", "names"),
    [
        ("arrow", ["read", "split", "decode"]),
        ("jsonl", ["read", "parse", "decode"]),
        ("csv", ["read", "parse", "decode"]),
    ],
)
def test_a_table_is_measured_at_every_level_by_a_brace_pattern(shell, suffix, names):
    records = [{"id": number, "word": "a"} for number in range(500)]
    data = ipc(pa.Table.from_pylist(records)) if suffix == "arrow" else WRITERS[suffix](records)
    for index in range(3):
        (shell.folder / f"part-{index}.{suffix}").write_bytes(data)
    pattern = f"part-{{0..1}}.{suffix}"
    run = shell.json("measure", pattern, "--limits", "--epochs", 2, "--budget", "5s")
    assert (run["dataset"]["format"], run["dataset"]["records"]) == (suffix, 1000)
    assert [result["settings"].get("rung") for result in run["results"]] == [*names, None]
    assert {result["epoch_records"] for result in run["results"]} == {1000}
    assert "quote it" in shell.run("inspect", f"part-0.{suffix}", f"part-1.{suffix}").stderr


def test_inspect_gives_the_count_and_fields_that_other_readers_give(shell, shared_data):
    path = "tfrecord/tfx_sequence_eval.gz"
    expected = json.loads((shared_data / "expected.json").read_text())["files"][path]
    run = shell.json("inspect", shared_data / path, "--verify")
    assert run["results"] is None
    assert (run["dataset"]["records"], run["dataset"]["verified"]) == (expected["records"], True)
    assert sorted(field["name"] for field in run["dataset"]["fields"]) == expected["fields"]


def test_inspect_prints_a_row_for_each_field(shell, sparse):
    (shell.folder / "data").symlink_to(sparse)
    summary, table = shell.run("inspect", "data").stdout.split("\n\n")
    assert all(fact in summary for fact in ("4,000 records", "4 files", "zlib"))
    assert {line.split()[0] for line in table.splitlines()[1:]} == {"ids", "label", "values"}


@pytest.mark.parametrize("command", [["measure"], ["inspect", "--verify"]])
def test_damage_met_at_any_point_ends_with_exit_code_2(shell, sparse, command):
    shutil.copytree(sparse, shell.folder / "data")
    last = max((shell.folder / "data").iterdir())
    last.write_bytes(last.read_bytes()[:-500])
    done = shell.run(*command, "data")
    assert done.returncode == 2
    assert last.name in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_the_run_is_never_saved_over_the_data(shell, sparse):
    done = shell.run("measure", sparse, "-o", max(sparse.iterdir()))
    assert done.returncode == 2
    assert "overwrite" in done.stderr


def test_a_shuffle_buffer_is_never_what_is_timed(shell):
    generate("image-folder", shell.folder / "data", records=600, image_size=64)
    options = ("data", "--set", "shuffle_buffer=1000", "--budget", "3s")
    assert "out of its buffer" in shell.result(*options, "--steps", 10, code=1)["reason"]
    for trial in shell.result(*options, "--epochs", 1)["trials"]:
        assert (trial["window_start_seconds"], trial["window_records"]) == (0, 600)


def test_fields_select_what_is_delivered(shell, sparse):
    result = shell.result(sparse, "--fields", "lab.*", "--budget", "1s")
    assert result["bytes_per_second"] == pytest.approx(4 * result["rate"]["value"])


def test_the_page_cache_state_is_checked_from_the_bytes_read(shell, sparse):
    assert shell.result(sparse, "--cache", "warm", "--budget", "3s")["cache"] == "warm"
    cold = shell.result(sparse, "--cache", "cold", "--budget", "3s")
    warned = "cache-not-cold" in [warning["code"] for warning in cold["warnings"]]
    # Where the temporary folder is in memory nothing can be evicted, and that must be said.
    assert (cold["cache"], warned) == (
        ("cold", False) if cold["disk_bytes_per_second"] else ("warm", True)
    )


def test_the_ladder_counts_the_same_records_on_every_rung(shell, sparse):
    options = ("--limits", "--epochs", 2, "--budget", "1s")
    *rungs, delivered = shell.json("measure", sparse, *options)["results"]
    assert [rung["settings"]["rung"] for rung in rungs] == ["read", "decompress", "split", "parse"]
    assert {result["epoch_records"] for result in (*rungs, delivered)} == {4000}
    assert not any(result["best"] for result in rungs)
    assert "as delivered" in shell.run("measure", sparse, *options).stdout


def test_a_big_datasets_count_is_estimated_from_its_start_and_says_so(sparse, monkeypatch):
    monkeypatch.setattr(levels, "COUNTED_BYTES", 400_000)
    records, warnings = levels.count(open_dataset(sparse))
    assert records == pytest.approx(4000, rel=0.05)
    assert len(warnings) == 1
