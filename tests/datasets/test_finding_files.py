import gzip
import os
import pickle
import subprocess
import sys

import msgspec
import pytest

from feedrate.agent.errors import DataError
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.reader import read
from feedrate.model.dataset import DatasetInfo
from tests.datasets.builders import ids, numbered, picture, pixels, write, write_parquet

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 12345\n"


@pytest.fixture
def shards(tmp_path):
    folder = tmp_path / "my data"
    for index in range(3):
        data = gzip.compress(numbered(10 * index, 10 * index + 10))
        write(folder / f"train.tfrecord-0000{index}-of-00003.gz", data)
    return folder


@pytest.mark.parametrize(
    "form", ["{}", "{}/", "{}/train*", "{}/../**/*.gz", "{}/train.tfrecord@3.gz", "{}/../my*"]
)
def test_a_folder_a_glob_and_a_shard_spec_find_the_same_files_in_order(shards, form):
    assert ids(read(form.format(shards))) == list(range(30))


def test_a_file_url_is_unescaped(shards):
    assert ids(read(shards.as_uri())) == list(range(30))


def test_a_name_that_looks_like_a_glob_is_first_taken_as_it_is(tmp_path):
    assert ids(read(write(tmp_path / "a[1]@2", numbered(0, 2)))) == [0, 1]


def test_a_shard_spec_names_the_missing_shards(shards):
    (shards / "train.tfrecord-00001-of-00003.gz").unlink()
    with pytest.raises(DataError, match=r"lacks 1 of its 3 shards: train.tfrecord-00001-of-00003"):
        open_dataset(f"{shards}/train.tfrecord@3.gz")


def test_braces_name_shards_in_their_order(tmp_path):
    for index in range(8, 12):
        write(tmp_path / "a" / f"{index}.tfrecord", numbered(index, index + 1))
        write(tmp_path / "b" / f"{index:03d}.tfrecord", numbered(-index, 1 - index))
    assert ids(read(f"{tmp_path}/a/{{8..11}}.tfrecord")) == [8, 9, 10, 11]
    assert ids(read(f"{tmp_path}/b/{{009..010}}.tfrecord")) == [-9, -10]
    assert ids(read(f"{tmp_path}/{{b,a}}/*8*")) == [-8, 8]
    assert len(ids(read(f"{tmp_path}/{{a,b}}"))) == 8
    with pytest.raises(DataError, match=r"lacks 2 of its 6 shards: 7.tfrecord, 12.tfrecord"):
        read(f"{tmp_path}/a/{{7..12}}.tfrecord")
    write(tmp_path / "x{a,b}/1.tfrecord", numbered(5, 6))
    assert ids(read(f"{tmp_path}/x{{a,b}}/*.tfrecord")) == [5]
    assert ids(read(f"{tmp_path}/x{{a,b}}/{{1..1}}.tfrecord")) == [5]
    assert ids(read(write(tmp_path / "{0..1}", numbered(0, 1)))) == [0]


def test_hidden_names_and_side_files_are_passed_over_and_counted(shards):
    for name in ("_SUCCESS", ".a.crc", "README", "dataset_info.json", "_temporary/part-0"):
        write(shards / name, numbered(0, 1) if "part" in name else b"x")
    info = open_dataset(shards).info()
    assert (info.files, info.files_passed_over, info.warnings) == (3, 5, [])


def test_a_stray_file_is_passed_over_with_a_warning(shards):
    write(shards / "plot.png", picture(pixels(2, 2)))
    write(shards / "model.bin", b"weights")
    info = open_dataset(shards).info()
    assert info.files_passed_over == 2
    assert "Passed over 2 of the files" in info.warnings[0]


def test_a_shard_with_a_ruined_header_is_damage_and_not_a_stray_file(tmp_path):
    write(tmp_path / "part1", numbered(0, 5))
    write(tmp_path / "part2", b"\xff" + numbered(5, 9)[1:])
    with pytest.raises(DataError, match="part2 is unreadable at offset 0, after 0 good records"):
        open_dataset(tmp_path)


def test_a_git_lfs_pointer_is_called_what_it_is(shards):
    write(shards / "more.tfrecord", LFS)
    with pytest.raises(DataError, match=r"more.tfrecord is a Git LFS pointer"):
        open_dataset(shards)


def test_the_format_comes_from_content_whatever_the_name(tmp_path):
    assert open_dataset(write(tmp_path / "a.parquet", numbered(0, 1))).format == "tfrecord"
    assert open_dataset(write(tmp_path / "b.png", numbered(0, 1))).format == "tfrecord"
    assert open_dataset(write_parquet(tmp_path / "c.tfrecord", {"a": [1]})).format == "parquet"


def test_a_folder_of_two_formats_names_one_file_of_each(shards):
    write_parquet(shards / "table", {"a": [1]})
    with pytest.raises(DataError, match=r"mixes tfrecord \(.*00000.*\) and parquet \(.*table\)"):
        open_dataset(shards)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "does not exist"),
        ("empty", "No files at"),
        ("*.none", "No files at"),
        ("notes.txt", "no data in a known format"),
        ("a-{0..999999999999}.tar", "too many shards"),
        ("{0..999}{0..999}.tar", "too many shards"),
        ("{a,b}{.tar", "brace without its partner"),
        ("{0..1.5}.tar", "Write a range"),
        ("pipe", "pipe or a device"),
        ("train@0", "count must be"),
    ],
)
@pytest.mark.timeout(20)
def test_a_path_without_data_says_why(tmp_path, name, message):
    (tmp_path / "empty").mkdir()
    write(tmp_path / "notes.txt", b"a,b\n1,2\n")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(DataError, match=message):
        open_dataset(tmp_path / name)


def test_a_link_back_to_a_parent_folder_repeats_nothing(shards):
    (shards / "again").symlink_to(shards)
    assert len(open_dataset(shards).files) == 3


def test_a_dangling_link_is_reported(shards):
    (shards / "gone").symlink_to(shards / "nowhere")
    with pytest.raises(DataError, match=r"Cannot read .*gone"):
        open_dataset(shards)


def test_opening_reads_only_the_start_of_the_data(tmp_path):
    data = numbered(0, 1000) * 100
    dataset = open_dataset(write(tmp_path / "big", data + b"damage at the very end"))
    assert dataset.records is None
    assert [(field.name, field.share) for field in dataset.info().fields] == [("id", None)]


def test_a_dataset_survives_pickling_and_its_info_survives_json(shards):
    info = pickle.loads(pickle.dumps(open_dataset(shards))).info()
    assert msgspec.json.decode(msgspec.json.encode(info), type=DatasetInfo) == info
    assert info.disk_bytes == sum(path.stat().st_size for path in shards.iterdir())


def test_only_the_libraries_that_a_format_needs_are_imported(shards):
    script = (
        "import sys, feedrate.datasets.options, feedrate.datasets.cases\n"
        "import feedrate.model.dataset, feedrate.cli.app\n"
        "assert 'numpy' not in sys.modules\n"
        "from feedrate.datasets.reader import read\n"
        "list(read(sys.argv[1]))\n"
        "print(sorted({'pyarrow', 'PIL', 'fsspec', 'cv2', 'tensorflow'} & set(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, shards], text=True, timeout=60)
    assert output == "[]\n"
