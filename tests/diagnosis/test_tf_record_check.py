"""The check of a live tf.data pipeline's records, as in a held script."""

import numpy as np
import pytest
import tensorflow as tf

from feedrate.agent.case import Case
from feedrate.agent.loaders import pipeline
from feedrate.agent.loaders.tf_data.dataset import LOADER
from feedrate.agent.loaders.tf_data.tensors import FRAMEWORK
from feedrate.agent.trial.sources import LiveSource
from feedrate.diagnosis.fixes import Change
from feedrate.diagnosis.record_check import RecordCheck
from feedrate.diagnosis.trials import Trials
from feedrate.runners.inline import InlineRunner
from feedrate.timing.observer import Observer

PARALLEL = Change({"num_parallel_calls": 2}, kinds=frozenset(["threads"]))


@pytest.fixture(autouse=True)
def without_a_global_seed():
    restore = FRAMEWORK.note_randomness()
    tf.random.set_seed(None)
    yield
    restore()


def judged(dataset):
    """By the start of each epoch, as these are too long to be read whole."""
    runner = InlineRunner(lambda case: pipeline.build(dataset, {}, case))
    checker = RecordCheck(
        Trials(Case("x", LiveSource(None)), 600.0, runner, Observer()), None, False
    )
    checker._epoch_seconds = 0.1
    return checker.judge(PARALLEL).data


@pytest.mark.parametrize("seed", [None, 7])
def test_a_shuffle_that_has_already_run_is_compared_in_one_order(seed):
    dataset = tf.data.Dataset.range(10**9).shuffle(10**5, seed).map(lambda x: 2 * x).batch(8)
    next(iter(dataset))
    assert judged(dataset) == "identical"


def test_two_classes_that_match_record_for_record_vouch_for_augmented_pictures():
    labels = tf.data.Dataset.from_tensor_slices(np.random.default_rng(0).integers(2, size=999))
    dataset = labels.repeat().map(lambda label: (tf.random.normal([2], seed=None), label))
    assert judged(dataset.batch(512)) in ("identical", "other-randomness")


def test_the_lock_of_a_half_written_cache_is_named(tmp_path):
    dataset = tf.data.Dataset.range(10**6).cache(str(tmp_path / "c")).batch(8)
    next(held := iter(dataset))
    before = set(tmp_path.iterdir())
    notes = LOADER.profile(LOADER.for_trial(dataset), 0.1).blind_spots
    assert any(str(tmp_path / "c_0.lockfile") in note for note in notes)
    assert set(tmp_path.iterdir()) == before
    del held


@pytest.mark.parametrize("seed", [None, 7])
def test_shuffled_and_augmented_records_are_compared_whoever_set_the_seed(seed):
    def make():
        if seed:
            tf.random.set_seed(seed)
        numbers = tf.data.Dataset.range(10**9).shuffle(1000)
        return numbers.map(lambda number: (tf.random.normal([64]), number)).batch(256)

    assert judged(make) in ("identical", "other-randomness")
