"""Figures from the page cache and from storage, on real files and the real cache."""

import json
import math
import mmap
import os
import shutil
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedrate
from feedrate.agent import procfs
from feedrate.agent.case import Case
from feedrate.api import report
from feedrate.api.generate import generate
from feedrate.datasets import eviction, page_cache
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.dataset_source import DatasetSource
from feedrate.datasets.page_cache import PageCache
from feedrate.model import runfile
from feedrate.timing.goal import Goal

MEMORY = "feedrate.runners.machine.usable_memory_bytes"
# Few short trials, in a budget that no busy machine uses up.
BRIEF = {"epochs": 3, "budget": "100s", "settings": {"batch_size": 100}}
FILES, COLUMN_BYTES = 4, 8_000_000


def fetched_bytes(*paths):
    """How much of the files was not in the cache. Afterwards all is."""
    before = procfs.storage_bytes(procfs.THIS_THREAD)
    for path in paths:
        path.read_bytes()
    return procfs.storage_bytes(procfs.THIS_THREAD) - before


def drop(*paths):
    eviction.drop(eviction.Span(str(path), 0, path.stat().st_size) for path in paths)


def text_of(run, format_name="text"):
    return " ".join(report.render(run, format_name).decode().split())


@pytest.fixture(autouse=True)
def two_trials(monkeypatch):
    """On a busy machine their interval can be of any width."""
    monkeypatch.setattr("feedrate.api.measure.Goal", partial(Goal, most_trials=2))
    monkeypatch.setattr("feedrate.timing.cache_figures.WIDEST_FACTOR", math.inf)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("table"), np.random.default_rng(0)
    for number in range(FILES):
        columns = {name: random.random(COLUMN_BYTES // 8) for name in "abc"}
        path = folder / f"{number}.parquet"
        pq.write_table(pa.table(columns), path, use_dictionary=False, compression="none")
        with path.open("rb") as file:
            os.fsync(file.fileno())
    return folder


@pytest.fixture
def table(written):
    """In the cache, on a file system that can drop it."""
    files = sorted(written.iterdir())
    if hasattr(os, "posix_fadvise"):
        drop(*files)
    if fetched_bytes(*files) < 0.9 * FILES * 3 * COLUMN_BYTES:
        pytest.skip("needs a temporary folder whose files can be dropped from the page cache")
    return written


def test_one_case_gives_both_figures_and_leaves_the_cache_warm(table, tmp_path):
    run = feedrate.measure(table, **BRIEF)
    (result,) = run.results
    assert (result.cache, result.warm.rate) == ("warm", result.rate)
    assert result.warm.storage_share <= 0.05 < 0.8 <= result.cold.storage_share
    assert (run.dataset.larger_than_memory, run.dataset.remote) == (False, False)
    assert fetched_bytes(*table.iterdir()) < COLUMN_BYTES
    for format_name in ("text", "markdown", "html"):
        assert "Read from the page cache. From storage: " in text_of(run, format_name)
    assert run.rows()[0]["cold_rate"] == result.cold.rate.value
    runfile.save(run, tmp_path / "run.json")
    assert feedrate.load(tmp_path / "run.json") == run
    saved = json.loads((tmp_path / "run.json").read_text())
    assert saved["results"][0]["cold"]["rate"]["value"] == result.cold.rate.value


def test_files_that_were_not_cached_do_not_spoil_the_warm_figure(table):
    drop(*table.iterdir())
    (result,) = feedrate.measure(table, **BRIEF | {"epochs": 1}).results
    assert result.cache == "warm"
    assert result.cold


def test_files_that_are_slow_to_read_in_lead_with_storage(table, monkeypatch):
    drop(*table.iterdir())
    monkeypatch.setattr(PageCache, "fill", lambda *_: False)
    run = feedrate.measure(table, **BRIEF)
    assert (run.results[0].cache, bool(run.results[0].warm)) == ("cold", True)
    assert "fits in memory" in text_of(run)


def test_data_larger_than_memory_leads_with_storage(table, monkeypatch):
    monkeypatch.setattr(MEMORY, lambda: 90_000_000)
    options = {"epochs": 1, "step_time": "5ms", "settings": {"batch_size": 10_000, "workers": 1}}
    run = feedrate.measure(table, **BRIEF | options)
    (result,) = run.results
    assert (result.cache, result.cold.rate) == ("cold", result.rate)
    assert result.warm.storage_share <= 0.05
    assert result.warm.stall_share is not None
    assert run.dataset.larger_than_memory
    assert "larger than memory (90.0 MB), so training will see the rate from" in text_of(run)
    with pytest.raises(feedrate.FeedrateError, match=r"90\.0 MB of free memory"):
        feedrate.measure(table, cache="warm")


def test_only_the_selected_data_has_to_fit(table, monkeypatch):
    monkeypatch.setattr(MEMORY, lambda: 90_000_000)
    run = feedrate.measure(table, fields="a", **BRIEF)
    assert run.dataset.selected_bytes == pytest.approx(FILES * COLUMN_BYTES, rel=0.01)
    assert (run.dataset.larger_than_memory, run.results[0].cache) == (False, "warm")
    assert run.results[0].cold


@pytest.mark.parametrize(("memory_bytes", "state"), [(10**10, "warm"), (10**6, "cold")])
def test_a_sweep_gives_each_case_the_leading_figure_alone(table, monkeypatch, memory_bytes, state):
    monkeypatch.setattr(MEMORY, lambda: memory_bytes)
    run = feedrate.measure(table, **BRIEF | {"settings": {"batch_size": [100, 200]}})
    assert [each.cache for each in run.results] == [state] * 2
    assert all(bool(each.cold) != bool(each.warm) for each in run.results)


@pytest.mark.parametrize(("asked", "other"), [("cold", "warm"), ("warm", "cold")])
def test_asking_for_one_state_gives_only_that(table, asked, other):
    (result,) = feedrate.measure(table, cache=asked, **BRIEF).results
    assert (result.cache, getattr(result, asked).rate) == (asked, result.rate)
    assert getattr(result, other) is None
    assert "--cache" in result.unmeasured[other]


@pytest.mark.parametrize(("mapped", "state"), [(FILES, "warm"), (FILES // 2, "mixed")])
def test_files_that_another_process_maps_give_no_cold_figure(table, mapped, state):
    with ExitStack() as maps:
        for path in sorted(table.iterdir())[:mapped]:
            with path.open("rb") as file:
                maps.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).read()
        (result,) = feedrate.measure(table, **BRIEF).results
        asked = feedrate.measure(table, cache="cold", **BRIEF)
    assert (result.cache, result.cold) == ("warm", None)
    assert "though the files were dropped" in result.unmeasured["cold"]
    assert (asked.results[0].cache, asked.results[0].cold) == (state, None)
    assert "cache-not-cold" in [each.code for each in asked.results[0].warnings]
    assert ("from storage, the rest from the page cache" in text_of(asked)) == (state == "mixed")


def test_files_in_memory_give_no_cold_figure(written):
    if procfs.file_system("/dev/shm") != "tmpfs":
        pytest.skip("needs a tmpfs at /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        run = feedrate.measure(shutil.copy(written / "0.parquet", folder), **BRIEF)
    assert (run.results[0].cache, run.results[0].cold) == ("warm", None)
    assert "No figure from storage: the files are on tmpfs" in text_of(run)


def test_where_no_read_is_counted_neither_state_is_claimed(table, monkeypatch):
    monkeypatch.setattr(page_cache, "_is_counted", lambda _: False)
    run = feedrate.measure(table, **BRIEF)
    (result,) = run.results
    assert (result.cache, result.storage_share, result.cold, result.warm) == (None,) * 4
    assert "is not known: Linux counts no reads" in text_of(run)


@pytest.mark.parametrize(("limit", "value"), [("LEAST_SECONDS", 100.0), ("WIDEST_FACTOR", 1.0)])
def test_a_budget_too_short_for_a_second_figure_says_so(table, monkeypatch, limit, value):
    monkeypatch.setattr(f"feedrate.timing.cache_figures.{limit}", value)
    (result,) = feedrate.measure(table, **BRIEF).results
    assert (result.cache, result.cold) == ("warm", None)
    assert "--budget" in result.unmeasured["cold"]


def test_freshly_written_pictures_are_read_cold_by_worker_processes(table, tmp_path):
    generate("image-folder", tmp_path / "data", records=300, image_size=64)
    run = feedrate.measure(tmp_path / "data", **BRIEF | {"settings": {"pool": "process"}})
    assert run.results[0].cold.storage_share >= 0.8


def test_a_trial_stays_cold_beyond_what_was_dropped_before_its_epoch(table, tmp_path):
    generate("image-folder", tmp_path / "data", records=3 * eviction.FIRST_SPANS, image_size=8)
    os.sync()
    options = {"cache": "cold", "epochs": 1, "budget": "200s"}
    assert feedrate.measure(tmp_path / "data", **options).results[0].cache == "cold"


def test_compare_says_where_both_sides_read_from(table, monkeypatch):
    monkeypatch.setattr("feedrate.comparison.sides.usable_memory_bytes", lambda: 10**6)
    run = feedrate.compare(table, candidate_settings={"workers": 1}, budget="10s")
    assert "Read from the page cache." in text_of(run)
    assert "larger-than-memory" in [each.code for each in run.results[0].warnings]


def test_saved_runs_in_different_states_are_compared_with_a_warning(table):
    runs = [feedrate.measure(table, cache=state, **BRIEF) for state in ("warm", "cold")]
    (comparison,) = feedrate.compare(*runs).comparisons
    assert "other-cache" in [each.code for each in comparison.warnings]


def test_diagnose_says_where_its_baseline_read_from(table):
    assert "Read from the page cache." in text_of(feedrate.diagnose(table, budget="15s"))


def cold_workload(folder, fields=(), **settings):
    cache = PageCache(open_dataset(folder), fields, None)
    source = DatasetSource(str(folder), fields)
    case = cache.cold(Case("case", source, {"engine": "native", **settings}))
    return cache, case, source.build(case)


def test_other_columns_and_shards_stay_in_the_cache(table):
    *_, workload = cold_workload(table, ("b",), shard_index=1, shard_count=2)
    workload.before_epoch()
    dropped = [fetched_bytes(path) for path in sorted(table.iterdir())]
    assert max(dropped[0::2]) < eviction.BLOCK_BYTES
    assert all(COLUMN_BYTES <= each < 2 * COLUMN_BYTES for each in dropped[1::2])


def test_only_the_start_of_a_large_dataset_is_dropped_and_it_is_put_back(table, monkeypatch):
    monkeypatch.setattr(eviction, "FIRST_BYTES", COLUMN_BYTES)
    cache, case, workload = cold_workload(table, workers=1)
    workload.before_epoch()
    first, *others = sorted(table.iterdir())
    assert fetched_bytes(*others) < COLUMN_BYTES < fetched_bytes(first)
    workload.before_epoch()
    assert cache.cached_share() < 1
    cache.refill(case, 60.0)
    assert fetched_bytes(first) < eviction.BLOCK_BYTES


@pytest.mark.parametrize("shard", [{}, {"shard_index": 1, "shard_count": 3}])
def test_files_are_dropped_in_the_order_in_which_the_reader_shuffles_them(tmp_path, shard):
    generate("image-folder", tmp_path / "data", records=30, image_size=8)
    settings = {"shuffle_files": True, "seed": 7, "workers": 1, **shard}
    reader = feedrate.read(tmp_path / "data", fields="path", **settings)
    files = [(file.path, file.size_bytes) for file in reader.dataset.files]
    order = eviction.ReadOrder(Case("case", None, settings), files, (), None)
    for epoch in range(2):
        expected = [Path(record["path"]).name for record in reader]
        assert [Path(span.path).name for _, span in order.spans(epoch)] == expected
