import io
import json
import pickle
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedrate
from feedrate.agent.errors import DataError, MissingExtraError, UsageError
from feedrate.datasets.formats.parquet.unischema import SCHEMA_KEY
from tests.datasets import builders as b

pytestmark = pytest.mark.timeout(90)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("petastorm", {}),
        ("petastorm", {"pool": "none"}),
        ("petastorm", {"pool": "process"}),
        ("petastorm", {"read_method": "tf"}),
        ("petastorm", {"read_method": "tf", "capacity": 20}),
        ("petastorm-scalars", {"shuffle_files": True}),
        ("petastorm-scalars", {"reader": "make_batch_reader"}),
        ("table-parquet", {}),
        ("table-parquet", {"read_method": "tf"}),
    ],
    ids=str,
)
def test_every_epoch_gives_the_native_records(petastorm, native, samples, kind, settings):
    expected = native.records(samples / kind)
    answer = petastorm.read(samples / kind, epochs=2, engine="petastorm", **settings)
    assert sum(answer["sizes"]) == 2 * len(expected)
    for records in answer["epochs"]:
        assert sorted(records, key=lambda record: sorted(record.items())) == expected


@pytest.mark.parametrize("version", ["0.4.0", "0.4.3", "0.6.0", "0.7.0", "0.7.6"])
def test_old_public_datasets_give_the_native_records(petastorm, native, shared_data, version):
    path = shared_data / "petastorm" / version
    assert petastorm.records(path, engine="petastorm") == native.records(path)


@pytest.mark.parametrize("kind", ["sparse-tfrecord", "petastorm", "table-parquet", "webdataset"])
def test_the_native_reader_agrees_beside_old_libraries(petastorm, native, samples, kind):
    assert petastorm.records(samples / kind) == native.records(samples / kind)


def test_fields_shards_and_stored_cells_can_be_selected(petastorm, native, samples):
    path = samples / "petastorm"
    for fields, settings in [
        (["i.*"], {}),
        ([], {"decode": False}),
        ([], {"shard_index": 1, "shard_count": 2}),
    ]:
        expected = native.records(path, fields, **settings)
        assert petastorm.records(path, fields, engine="petastorm", **settings) == expected


RACE = """
from feedrate.datasets.engines.petastorm_feed import _confirm_ends
from petastorm.workers_pool import EmptyResultError
from petastorm.workers_pool.thread_pool import ThreadPool
from petastorm.workers_pool.worker_base import WorkerBase

class Echo(WorkerBase):
    def process(self, value):
        self.publish_func(value)

class BetweenTheChecks:
    def __init__(self, pool):
        self.pool, self.values = pool, [7]
    def start(self):
        pass
    def completed(self):
        while self.values:
            self.pool.ventilate(value=self.values.pop())
        return True

for confirm in (lambda pool: None, _confirm_ends):
    pool = ThreadPool(1)
    pool.start(Echo, ventilator=BetweenTheChecks(pool))
    confirm(pool)
    try:
        print(pool.get_results())
    except EmptyResultError:
        print("lost")
"""


def test_no_epoch_is_lost_to_the_race_in_petastorms_pools(petastorm_python):
    output = subprocess.check_output([petastorm_python, "-c", RACE], text=True, timeout=120)
    assert output.split() == ["lost", "7"]


def test_an_unaided_petastorm_opens_what_generate_writes(petastorm_python, samples):
    program = (
        "import sys, time, petastorm\n"
        "for url in sys.argv[1:]:\n"
        "    with petastorm.make_reader(url) as reader:\n"
        # Reading while the row groups are being handed out can end the epoch early.
        "        while not reader.ventilator.completed(): time.sleep(0.01)\n"
        "        print('ids', sorted(int(row.id) for row in reader))"
    )
    urls = [(samples / kind).as_uri() for kind in ("petastorm", "petastorm-scalars")]
    command = [petastorm_python, "-c", program, *urls]
    output = subprocess.check_output(command, text=True, timeout=120)
    found = [line for line in output.splitlines() if line.startswith("ids")]
    assert found == [f"ids {list(range(count))}" for count in (50, 250)]


def test_python_selects_the_environment(petastorm_python, samples, one_trial):
    settings = {"engine": ["native", "petastorm"], "batch_size": None}
    run = feedrate.measure(
        samples / "petastorm", settings=settings, python=petastorm_python, epochs=2
    )
    assert [result.trials[0].records for result in run.results] == [100, 100]
    assert run.results[1].settings["reader"] == "make_reader"
    assert "queue:results" in run.results[1].trials[0].series


def test_without_its_environment_the_error_says_how_to_build_it(samples):
    with pytest.raises(MissingExtraError, match="make petastorm-env"):
        feedrate.measure(samples / "petastorm", settings={"engine": "petastorm"})


def copy_with_metadata(source, target, change):
    shutil.copytree(source, target)
    schema = pq.read_schema(target / "_common_metadata")
    metadata = {**schema.metadata, **change(schema.metadata)}
    pq.write_metadata(schema.with_metadata(metadata), target / "_common_metadata")
    return target


class Hostile:
    """Unpickling this creates a file. Petastorm's own unpickler allows it."""

    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return eval, (f"open({str(self.marker)!r}, 'w').close()",)


@pytest.mark.parametrize("settings", [{}, {"pool": "process"}, {"decode": False}], ids=str)
def test_a_hostile_pickle_in_the_metadata_is_not_run(petastorm, samples, tmp_path, settings):
    marker = tmp_path / "ran"
    hostile = pickle.dumps(Hostile(marker), protocol=0)

    def change(metadata):
        # The call's result is dropped, so what remains is a valid schema.
        schema = hostile.removesuffix(pickle.STOP) + pickle.POP + metadata[SCHEMA_KEY]
        return {SCHEMA_KEY: schema, b"dataset-toolkit.rowgroups_index.v1": hostile}

    path = copy_with_metadata(samples / "petastorm", tmp_path / "data", change)
    assert len(petastorm.records(path, engine="petastorm", **settings)) == 50
    assert not marker.exists()
    pickle.loads(hostile)
    assert marker.exists()


def replace_images(path, cell):
    file = sorted(path.glob("*.parquet"))[-1]
    table = pq.read_table(file)
    cells = table["image"].to_pylist()
    cells[2] = cell
    pq.write_table(
        table.set_column(table.column_names.index("image"), "image", pa.array(cells)), file
    )
    return file


def test_a_hostile_array_of_objects_is_not_run(petastorm, samples, tmp_path):
    def change(metadata):
        return {SCHEMA_KEY: metadata[SCHEMA_KEY].replace(b"CompressedImageCodec", b"NdarrayCodec")}

    path = copy_with_metadata(samples / "petastorm", tmp_path / "data", change)
    cell = io.BytesIO()
    np.save(cell, np.array([Hostile(tmp_path / "ran")]), allow_pickle=True)
    for file in path.glob("*.parquet"):
        b.write_parquet(file, {"id": [1], "image": [cell.getvalue()]})
    with pytest.raises(DataError, match="array of Python objects"):
        petastorm.read(path, ["image"], engine="petastorm")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("settings", [{}, {"read_method": "tf", "capacity": 5}], ids=str)
def test_damage_names_the_file_and_the_good_records(petastorm, samples, tmp_path, settings):
    path = shutil.copytree(samples / "petastorm", tmp_path / "data")
    file = replace_images(path, b"\x89PNG\r\n\x1a\n cut off")
    with pytest.raises(DataError, match=rf"{file.name} is unreadable at offset \d+, after 2 good"):
        petastorm.read(path, engine="petastorm", **settings)


def test_rows_that_petastorm_would_skip_are_an_error(petastorm, samples, tmp_path):
    key = b"dataset-toolkit.num_row_groups_per_file.v1"

    def change(metadata):
        counts = {f"day=1/{name}": count for name, count in json.loads(metadata[key]).items()}
        return {key: json.dumps({**counts, min(counts): 0})}

    path = copy_with_metadata(samples / "petastorm", tmp_path / "data", change)
    (path / "day=1").mkdir()
    for file in path.glob("*.parquet"):
        file.rename(path / "day=1" / file.name)
    with pytest.raises(DataError, match="read 38 of the 50 records"):
        petastorm.read(path, engine="petastorm")


def test_a_column_that_petastorm_would_omit_is_an_error(petastorm, tmp_path):
    b.write_parquet(tmp_path / "a.parquet", {"id": [1], "nested": [[[1]]]})
    with pytest.raises(UsageError, match="cannot read the column 'nested'"):
        petastorm.read(tmp_path, engine="petastorm")
