import inspect
import logging
import re
import subprocess
import sys
from collections import namedtuple
from itertools import islice

import psutil
import pytest

from feedrate.agent.errors import UsageError
from feedrate.api.generate import generate
from feedrate.compat.petastorm import (
    ReadMethod,
    WorkerPoolType,
    reader_throughput,
    source,
    throughput,
)
from feedrate.datasets.options import ReadOptions

pytestmark = pytest.mark.timeout(120)

LAST_LINE = re.compile(
    r"Average sample read rate: (\d+\.\d\d) samples/sec; "
    r"RAM (\d+\.\d\d) MB \(rss\); CPU (\d+\.\d\d)%"
)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compat") / "data"
    generate("petastorm", folder, records=40, image_size=8)
    return folder


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    monkeypatch.setattr(throughput, "_SHORTEST_SECONDS", 0.4)


def command(*arguments):
    words = [sys.executable, "-m", "feedrate.compat.petastorm", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True)


def test_the_signature_is_petastorms():
    parameters = inspect.signature(reader_throughput).parameters
    assert [(name, each.default) for name, each in parameters.items()][1:] == [
        ("field_regex", None),
        ("warmup_cycles_count", 300),
        ("measure_cycles_count", 1000),
        ("pool_type", WorkerPoolType.THREAD),
        ("loaders_count", 3),
        ("profile_threads", False),
        ("read_method", ReadMethod.PYTHON),
        ("shuffling_queue_size", 500),
        ("min_after_dequeue", 400),
        ("reader_extra_args", None),
        ("pyarrow_serialize", False),
        ("spawn_new_process", True),
    ]


def test_the_command_takes_every_flag_and_ends_with_petastorms_line(dataset):
    flags = "--field-regex id im.* -w 2 -p dummy -m 10 -n 20 -d tf -q 50 --min-after-dequeue 30 -vv"
    done = command(dataset.as_uri(), *flags.split())
    assert done.returncode == 0, done.stderr
    assert all(float(n) > 0 for n in LAST_LINE.fullmatch(done.stdout.splitlines()[-1]).groups())
    assert "DEBUG" in done.stderr


def test_a_regex_that_matches_nothing_is_an_error_that_lists_the_fields(dataset):
    done = command(dataset, "--field-regex", "picture")
    assert (done.returncode, done.stdout) == (2, "")
    assert "id, image, label" in done.stderr
    assert "Traceback" not in done.stderr


def test_memory_keeps_psutils_fields_and_counts_worker_processes(dataset):
    alone = reader_throughput(dataset, pool_type=WorkerPoolType.NONE)
    pooled = reader_throughput(dataset, pool_type=WorkerPoolType.PROCESS, loaders_count=2)
    assert pooled._fields == ("time_mean", "samples_per_second", "memory_info", "cpu")
    assert pooled.time_mean * pooled.samples_per_second == pytest.approx(1)
    assert pooled.memory_info._fields == psutil.Process().memory_full_info()._fields
    assert pooled.memory_info.rss > 2 * alone.memory_info.rss


def test_at_least_the_measure_cycles_are_timed(dataset, caplog):
    def timed_rows(cycles):
        reader_throughput(dataset, measure_cycles_count=cycles, spawn_new_process=False)
        return [record.args[0] for record in caplog.records if "Timed" in record.msg][-1]

    caplog.set_level(logging.INFO, "feedrate")
    unasked = timed_rows(1)
    assert unasked > 1
    assert timed_rows(2 * unasked) >= 2 * unasked


def test_warm_up_rows_are_passed_over_and_the_rows_never_end(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_PARTS_PER_START", 8)
    job = source.Job(str(dataset), ReadOptions(pool="none"), None, 95, tmp_path)
    ids = [int(row["id"]) for row in islice(source.rows(job), 100)]
    assert ids == [number % 40 for number in range(95, 195)]


def test_the_profile_shows_the_work_of_the_readers_threads(dataset, capsys):
    with pytest.warns(UserWarning, match="pyarrow_serialize"):
        reader_throughput(dataset, profile_threads=True, pyarrow_serialize=True)
    assert re.search(r"dataset.py:\d+\(decode\)", capsys.readouterr().out)


def test_extra_arguments_select_fields_shards_and_order(dataset, monkeypatch):
    seen, rows = [], source.rows

    def spy(job):
        seen.extend(islice(rows(job), 40))
        return rows(job)

    monkeypatch.setattr(source, "rows", spy)
    extra = {
        "schema_fields": [namedtuple("UnischemaField", "name")("id"), "lab.*"],
        "cur_shard": 1,
        "shard_count": 2,
        "shuffle_row_groups": False,
    }
    reader_throughput(dataset, ["image"], 0, reader_extra_args=extra, spawn_new_process=False)
    assert set(seen[0]) == {"id", "label"}
    assert [row["id"] for row in seen[:40]] == 2 * [*range(10, 20), *range(30, 40)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reader_extra_args": {"predicate": None}}, "'predicate'.*schema_fields"),
        ({"reader_extra_args": {"cur_shard": 0}}, "both cur_shard and shard_count"),
        ({"reader_extra_args": {"schema_fields": object()}}, "list of regexes"),
        ({"measure_cycles_count": 0}, "measure_cycles_count"),
        ({"read_method": ReadMethod.TF, "shuffling_queue_size": 400}, "above min_after_dequeue"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(dataset, arguments, message):
    with pytest.raises(UsageError, match=message):
        reader_throughput(dataset, **arguments)
