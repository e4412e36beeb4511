"""No trial writes to a cache or snapshot that the user's tf.data pipeline names."""

import os
import tempfile

import pytest
import tensorflow as tf

import feedrate
from feedrate.agent import scratch as temporary
from feedrate.agent.loaders.pipeline import sparing_caches
from feedrate.agent.scratch import make_scratch, remove_scratch


def test_no_trial_of_a_sweep_writes_a_cache_or_a_snapshot(shell):
    source = """
        import tensorflow as tf

        def make(wrapped):
            dataset = tf.data.Dataset.range(40).cache("kept/a").snapshot("kept/b").batch(4)
            return dataset.as_numpy_iterator() if wrapped else dataset
    """
    shell.write("pipe.py", source)
    (shell.folder / "kept").mkdir()
    run = shell.json(
        "measure", "pipe.py:make", "--set", "wrapped=0,1", "--epochs", 3, "--budget", 4
    )
    assert [each["status"] for each in run["results"]] == ["ok", "ok"]
    assert os.listdir(shell.folder / "kept") == []


@pytest.mark.parametrize("settings", [{}, {"filename": "other"}])
def test_a_live_dataset_is_spared_and_so_is_a_file_that_a_setting_names(
    tmp_path, monkeypatch, settings, one_trial
):
    monkeypatch.chdir(tmp_path)
    dataset = tf.data.Dataset.range(40).cache("cache")
    (result,) = feedrate.measure(dataset, settings=settings, epochs=2, budget="60s").results
    assert (result.status, os.listdir()) == ("ok", [])


def test_a_dataset_that_is_built_for_each_epoch_finds_its_cache_again(tmp_path):
    def epoch(start):
        return list(tf.data.Dataset.range(start, 3).cache(str(tmp_path / "c")).as_numpy_iterator())

    with sparing_caches():
        assert (epoch(0), epoch(2), os.listdir(tmp_path)) == ([0, 1, 2], [0, 1, 2], [])
    assert epoch(1) == [1, 2]
    with sparing_caches():
        assert epoch(0) == [1, 2]


def test_counting_the_records_fills_no_cache(tmp_path):
    with sparing_caches():
        count = tf.data.Dataset.range(3).cache(str(tmp_path / "c")).reduce(0, lambda n, _: n + 1)
    assert (int(count), os.listdir(tmp_path)) == (3, [])


def test_a_dataset_that_a_graph_iterates_is_spared(tmp_path):
    dataset = tf.data.Dataset.range(4).cache(str(tmp_path / "c"))

    @tf.function
    def total():
        found = tf.constant(0, tf.int64)
        for each in dataset:
            found += each
        return found

    with sparing_caches():
        assert (int(total()), os.listdir(tmp_path)) == (6, [])


def test_the_stand_in_is_on_the_caches_own_disk_and_goes_with_the_scratch_folder(monkeypatch):
    if not os.path.ismount("/dev/shm"):
        pytest.skip("needs a second file system")
    monkeypatch.setenv("FEEDRATE_SCRATCH", scratch := make_scratch())
    with tempfile.TemporaryDirectory(dir="/dev/shm") as disk:
        assert os.path.dirname(temporary.folder_near(f"{disk}/new/cache")) == disk
        remove_scratch(scratch)
        assert os.listdir(disk) == []
