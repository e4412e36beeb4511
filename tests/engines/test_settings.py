import subprocess
import sys

import msgspec
import pytest

import feedrate
from feedrate.agent.case import Case
from feedrate.agent.errors import MissingExtraError, UsageError
from feedrate.datasets.cases import prepare
from feedrate.datasets.dataset_source import DatasetSource
from feedrate.datasets.engines.engine import BATCH_SIZE, read_options
from feedrate.datasets.engines.native import Native
from feedrate.datasets.options import ReadOptions
from feedrate.model import values
from tests.datasets import builders as b

ENGINES = ["native", "tf-data", "tf-queue", "torch"]


def prepared(path, fields=(), **settings):
    source = DatasetSource(str(path), fields)
    cases = [
        Case(" ".join(f"{key}={value}" for key, value in row.items()), source, row)
        for row in values.combinations(settings)
    ]
    return prepare(source, cases)[1]


def test_a_sweep_measures_every_engine_on_the_same_records(samples, one_trial):
    settings = {"engine": ENGINES, "batch_size": 100, "read_up_to": 10}
    run = feedrate.measure(samples / "sparse-tfrecord", settings=settings, epochs=1)
    assert [result.settings["engine"] for result in run.results] == ENGINES
    assert {trial.records for result in run.results for trial in result.trials} == {250}
    assert all(result.rate and result.bytes_per_second for result in run.results)
    assert [result.settings.get("read_up_to") for result in run.results] == [None, None, 10, None]


def test_a_setting_that_an_engine_lacks_is_dropped_from_its_cases(samples):
    cases = prepared(
        samples / "sparse-tfrecord", engine=["native", "tf-data"], parse=["before", "after"]
    )
    names = ["engine=native", "engine=tf-data parse=before", "engine=tf-data parse=after"]
    assert [case.name for case in cases] == names
    assert "parse" not in cases[0].settings


def test_a_setting_without_effect_is_neither_swept_nor_shown(samples):
    cases = prepared(samples / "petastorm", pool=["none", "thread"], workers=[1, 2])
    assert [case.settings.get("workers") for case in cases] == [None, 1, 2]


def test_defaults_are_written_out(samples):
    (case,) = prepared(samples / "sparse-tfrecord", engine="tf-queue", batch_size=100)
    expected = {"workers": 2, "read_up_to": 1, "capacity": 1300, "min_after_dequeue": 1000}
    assert case.settings.items() >= expected.items()


def test_frameworks_do_not_share_a_parent(samples):
    native, tf_data, tf_queue, torch = prepared(samples / "petastorm", engine=ENGINES)
    assert tf_data.process == tf_queue.process
    assert len({native.process, tf_data.process, torch.process}) == 3


def test_any_case_has_read_options(samples):
    cases = prepared(samples / "petastorm", engine=[*ENGINES, "petastorm"], seed=5)
    cases += prepared(samples / "petastorm", engine="torch", workers=0, seed=5)
    assert {read_options(case.source.fields, case.settings).seed for case in cases} == {5}


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("petastorm", {"engine": "spark"}, "no engine 'spark'.*native, tf-data, tf-queue"),
        ("petastorm", {"engine": ["native", "torch"], "wrokers": 2}, "'wrokers'.*prefetch_factor"),
        ("petastorm", {"engine": "tf-data", "parse": "before"}, "'parse' for tf-data on petastorm"),
        ("petastorm", {"workers": 0}, "workers must be a whole number from 1 to 1024, not 0"),
        ("petastorm", {"pool": "fibre"}, "pool must be none or process or thread, not 'fibre'"),
        ("petastorm", {"shard_index": 2, "shard_count": 2}, "shard_index must be below"),
        ("petastorm", {"engine": "tf-queue", "capacity": 5, "min_after_dequeue": 5}, "above"),
        ("petastorm", {"engine": "petastorm", "reader": "make_batch_reader"}, "decode=False"),
        ("petastorm", {"engine": "petastorm", "shard_count": 9}, "at most 4"),
        ("table-parquet", {"engine": "petastorm", "reader": "make_reader"}, "plain Parquet"),
        ("webdataset", {"engine": "petastorm"}, "only Petastorm and Parquet"),
    ],
    ids=str,
)
def test_a_bad_choice_is_refused_before_any_trial(samples, kind, settings, message):
    with pytest.raises(UsageError, match=message):
        prepared(samples / kind, **settings)


def test_a_feature_that_tensorflow_cannot_parse_is_named(tmp_path):
    b.write(tmp_path / "a.tfrecord", b.tfrecord([b.example(odd=[1]), b.example(odd=[b"x"])]))
    with pytest.raises(UsageError, match="'odd' changes its kind"):
        prepared(tmp_path, engine="tf-data")


@pytest.mark.parametrize("engine", ["tf-data", "tf-queue"])
def test_a_feature_that_only_a_later_file_has_is_not_dropped_in_silence(
    tmp_path, monkeypatch, engine
):
    monkeypatch.setattr("feedrate.datasets.engines.tensorflow.feature_spec.CHUNKS_SEARCHED", 2)
    for number in range(70):
        late = {"late": [1]} if number == 69 else {}
        b.write(tmp_path / f"{number:02}.tfrecord", b.tfrecord([b.example(id=[number], **late)]))
    with pytest.raises(UsageError, match=r"69\.tfrecord has the feature 'late'"):
        prepared(tmp_path, engine=engine)
    assert prepared(tmp_path, engine=engine, infer_records=70)[0].settings["infer_records"] == 70
    assert prepared(tmp_path, ("id",), engine=engine)[0].settings["infer_records"] == 1


def test_the_native_engine_has_the_options_and_the_defaults_of_the_reader():
    reader = msgspec.structs.asdict(ReadOptions(batch_size=BATCH_SIZE))
    assert {"fields": (), **msgspec.structs.asdict(Native())} == reader


@pytest.mark.parametrize(("engine", "package"), [("tf-data", "tensorflow"), ("torch", "torch")])
def test_a_missing_framework_gives_the_install_line(samples, tmp_path, engine, package):
    (tmp_path / f"{package}.py").write_text(f"raise ModuleNotFoundError(name={package!r})")
    with pytest.raises(MissingExtraError, match=rf"pip install 'feedrate\[{package}\]'"):
        feedrate.measure(
            samples / "petastorm", settings={"engine": engine}, env={"PYTHONPATH": str(tmp_path)}
        )


def test_checking_the_settings_imports_no_framework(samples):
    program = (
        "import sys; from tests.engines.test_settings import ENGINES, prepared\n"
        "prepared(sys.argv[1], engine=ENGINES)\n"
        "print({'tensorflow', 'torch', 'petastorm'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, samples / "sparse-tfrecord"]
    root = __file__.rpartition("tests")[0]
    assert subprocess.check_output(command, text=True, cwd=root, timeout=60) == "set()\n"
