import os

import numpy as np
import pytest
from typer.testing import CliRunner

from feedrate.agent.errors import DataError, UsageError
from feedrate.api.generate import generate
from feedrate.cli.app import app
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.format import survey
from feedrate.datasets.reader import read
from feedrate.datasets.sample_kinds import KINDS
from feedrate.datasets.synthetic import Plan
from tests.datasets.builders import ids, write


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("kind", KINDS)
def test_a_sample_is_valid_and_its_bytes_follow_from_the_seed(tmp_path, kind):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        generate(kind, tmp_path / name, records=7, seed=seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")
    info = survey(open_dataset(tmp_path / "a"), verify=True)
    assert (info.records, info.warnings) == (7, [])
    assert sorted(os.listdir(tmp_path)) == ["a", "b", "c"]


def test_sparse_records_are_zlib_with_a_label_and_about_forty_ids_and_values(tmp_path):
    info = generate("sparse-tfrecord", tmp_path, records=500, files=3)
    assert (info.compression, info.files) == (["zlib"], 3)
    (batch,) = read(tmp_path, batch_size=500)
    assert (batch["label"].dtype, batch["label"].shape) == (np.float32, (500,))
    assert np.array_equal(batch["ids"].lengths, batch["values"].lengths)
    assert batch["ids"].lengths.min() < 38 < batch["ids"].lengths.mean() < 42


@pytest.mark.parametrize("image_format", ["png", "jpeg"])
def test_petastorm_pictures_have_the_size_and_format_asked_for(tmp_path, image_format):
    info = generate("petastorm", tmp_path, records=2, image_size=9, image_format=image_format)
    assert (info.format, info.fields[1].encoding) == ("petastorm", image_format)
    assert [row["image"].shape for row in read(tmp_path)] == [(9, 9, 3)] * 2


def test_petastorm_scalar_rows_are_numbered_across_files(tmp_path):
    generate("petastorm", tmp_path, records=10, files=3, rows="scalars")
    assert ids(read(tmp_path)) == list(range(10))


def test_nothing_is_overwritten(tmp_path):
    kept = write(tmp_path / ".mine", b"precious")
    for target in (tmp_path, kept):
        with pytest.raises(UsageError, match="not an empty folder"):
            generate("table-parquet", target, records=1)
    assert list(contents(tmp_path).values()) == [b"precious"]


@pytest.mark.parametrize("folder", [".", "new"])
@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), DataError)],
)
def test_a_failure_half_way_leaves_nothing(tmp_path, monkeypatch, folder, failure, raised):
    pictures = [b"first", b"second"]

    def picture(plan, random):
        if not pictures:
            raise failure
        return pictures.pop()

    monkeypatch.setattr(Plan, "picture", picture)
    with pytest.raises(raised):
        generate("webdataset", tmp_path / folder, records=4)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("csv", {}, "The kinds are: sparse-tfrecord"),
        ("table-parquet", {"records": 0}, "--records must be at least 1"),
        ("table-parquet", {"records": 2, "files": 3}, "--files must be from 1 to 2"),
        ("table-parquet", {"seed": -1}, "--seed must be at least 0"),
        ("table-parquet", {"image_size": 8}, "--image-size does not apply"),
        ("petastorm", {"rows": "words"}, "--rows must be images or scalars"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_written(tmp_path, kind, options, message):
    with pytest.raises(UsageError, match=message):
        generate(kind, tmp_path / "new", **options)
    assert os.listdir(tmp_path) == []


def test_the_command_says_what_it_wrote_and_its_help_lists_every_kind(tmp_path):
    folder = str(tmp_path / "[bold]")
    result = CliRunner().invoke(app, ["generate", "table-parquet", folder, "--records", "1200"])
    assert f"Wrote {folder}: records 1,200, files 4" in result.output
    help_text = CliRunner().invoke(app, ["generate", "--help"], env={"COLUMNS": "200"}).output
    assert [kind for kind in KINDS if kind not in help_text] == []
