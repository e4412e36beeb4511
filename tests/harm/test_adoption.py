"""Under adopted settings a job keeps its records and its checkpoints, or they are refused."""

import itertools
from unittest import mock

import grain
import pytest
import tensorflow as tf
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from feedrate.agent.experiment.taps import Tap
from feedrate.agent.loaders.loader import loader_for
from feedrate.agent.timeline.watched_loop import Lane, Loop


def why_not(pipeline, **settings):
    return loader_for(pipeline).in_job(pipeline).why_not_adopted(settings)


def epochs_under(pipeline, **settings):
    """A function that opens the next epoch."""
    assert why_not(pipeline, **settings) is None
    tap = Tap(mock.Mock(loop=Loop(None, Lane())), loader_for(pipeline))
    tap.adopted = settings
    return lambda: iter(tap.to_iterate(pipeline, iter))


class Epochal:
    epoch = 0

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return 10 * self.epoch + index


class Positioned(Epochal):
    def state_dict(self):
        return {}


def test_workers_that_now_persist_still_see_what_the_script_sets():
    loader = DataLoader(data := Epochal(), batch_size=4)
    begin, found, workers = epochs_under(loader, num_workers=1, persistent_workers=True), [], []
    for data.epoch in (0, 0, 1):
        iterator = begin()
        found += [batch.tolist() for batch in iterator]
        workers.append(iterator._workers[0].pid)
    assert found == [[0, 1, 2, 3], [0, 1, 2, 3], [10, 11, 12, 13]]
    assert workers[0] == workers[1] != workers[2]


@pytest.mark.parametrize(
    ("loader", "settings", "words"),
    [
        (StatefulDataLoader(Epochal()), {"num_workers": 1}, "checkpoint"),
        (DataLoader(Positioned()), {"num_workers": 1}, "state_dict"),
        (DataLoader(Epochal()), {"cache": True}, "loader.dataset"),
    ],
)
def test_a_setting_that_the_script_could_not_live_with_is_refused(loader, settings, words):
    assert words in why_not(loader, **settings)


def test_a_grain_checkpoint_under_other_threads_loads_in_the_script_as_it_is_written():
    source = grain.MapDataset.range(20).shuffle(seed=0)
    dataset = source.to_iter_dataset(grain.ReadOptions(0, 0))
    adopted = epochs_under(dataset, num_threads=4, prefetch_buffer_size=8)()
    first, resumed = list(itertools.islice(adopted, 7)), iter(dataset)
    resumed.set_state(adopted.get_state())
    assert [*first, *resumed] == list(dataset)


def test_a_tf_data_pipeline_keeps_its_records_and_shuffles_on():
    dataset = tf.data.Dataset.range(20).shuffle(20, seed=1).map(lambda number: 2 * number)
    begin = epochs_under(dataset, num_parallel_calls=2)
    first, second = ([int(each) for each in begin()] for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(0, 40, 2))
