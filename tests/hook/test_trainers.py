"""What `watch` and `configure` return, in the hands of real trainers."""

import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch.utils.data import DataLoader

import feedrate
from feedrate.agent.hook import watched_loader
from tests.timing.fakes import FakeTime

STEPS = 12
X, Y = np.ones((4, 2), np.float32), np.ones((4, 1), np.float32)


@pytest.fixture(scope="module")
def accelerate():
    accelerate = pytest.importorskip("accelerate")
    accelerate.Accelerator(cpu=True)
    return accelerate


def test_accelerate_shards_a_watched_loader(accelerate):
    loader = feedrate.watch(DataLoader(range(8), batch_size=2), quiet=True)
    assert accelerate.Accelerator(cpu=True).prepare(loader) is not loader
    shard = accelerate.data_loader.prepare_data_loader(loader, num_processes=2, process_index=1)
    assert [batch.tolist() for batch in shard] == [[2, 3], [6, 7]]
    assert loader.run.results[0].reason.startswith("not observed: no loop went through it")


def test_watching_a_prepared_loader_leaves_the_gradient_sync_where_it_was(accelerate):
    def synced(wrap):
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=4)
        steps = []
        for step, _ in enumerate(wrap(accelerator.prepare(DataLoader(range(10))))):
            with accelerator.accumulate():
                steps += [step] * accelerator.sync_gradients
        return steps

    assert synced(lambda loader: feedrate.watch(loader, quiet=True)) == synced(iter) == [3, 7, 9]


def test_a_prepared_loader_is_not_read_ahead_even_from_within_a_generator(accelerate):
    prepared = accelerate.Accelerator(cpu=True).prepare(DataLoader(range(10)))

    def batches():
        yield from prepared

    with pytest.raises(feedrate.FeedrateError, match="accelerate syncs the gradients"):
        feedrate.configure(batches(), {"prefetch": 2})
    for loader in (prepared, feedrate.watch(prepared, quiet=True)):
        with pytest.raises(feedrate.FeedrateError, match=r"no setting 'prefetch'.*num_workers"):
            feedrate.configure(loader, {"prefetch": 2})


@pytest.mark.skipif(sys.version_info < (3, 11), reason="earlier ones put the frames back")
def test_a_loaders_error_has_no_frame_of_the_profilers_or_the_counters():
    loader = DataLoader([0], collate_fn=lambda rows: 1 // rows[0])
    with pytest.raises(ZeroDivisionError) as raised:
        list(feedrate.watch(loader, quiet=True))
    assert "wrapper" not in [entry.name for entry in raised.traceback]


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        return X, Y


def generator():
    return ((X, Y) for _ in range(STEPS))


def dataset():
    return tf.data.Dataset.from_tensors((X, Y)).repeat(STEPS)


def steps_of_fit(data, **options):
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    model.compile("sgd", "mse", **options)
    model.fit(data, verbose=0, shuffle=False)
    return int(model.optimizer.iterations)


@pytest.mark.filterwarnings("ignore:Your input ran out of data")
@pytest.mark.parametrize(
    ("make", "options", "is_seen"),
    [
        (dataset, {}, True),
        (dataset, {"steps_per_execution": 4}, False),
        (generator, {}, False),
        (Batches, {}, False),
    ],
)
def test_keras_fits_on_what_is_watched_and_a_figure_is_given_only_for_its_own_loop(
    make, options, is_seen
):
    watched = feedrate.watch(make(), quiet=True)
    assert steps_of_fit(watched, **options) == STEPS
    (result,) = watched.run.results
    assert (result.rate is not None, result.loop.items == STEPS) == (is_seen, is_seen)


def test_what_keras_reads_are_batches_even_if_no_stage_says_so():
    loaded = tf.data.Dataset.range(STEPS).map(lambda _: (X, Y))
    watched = feedrate.watch(loaded, quiet=True)
    steps_of_fit(watched)
    (result,) = watched.run.results
    assert result.rate.value / result.items_per_second == pytest.approx(len(X))


@pytest.mark.filterwarnings("ignore:Your input ran out of data")
@pytest.mark.parametrize(
    "make", [generator, dataset, lambda: feedrate.watch(dataset(), quiet=True)]
)
def test_keras_fits_on_what_is_prefetched(make):
    assert steps_of_fit(feedrate.configure(make(), {"prefetch": 2})) == STEPS


def test_training_begins_with_the_first_step_that_builds_a_graph(monkeypatch):
    time, model = FakeTime(), torch.nn.Linear(2, 1)
    monkeypatch.setattr(watched_loader, "perf_counter", time.now)
    loader = feedrate.watch(DataLoader([torch.ones(2)] * STEPS), quiet=True)
    for batch in loader:
        batch.mean()
        time.sleep(1)
    model(batch)  # to learn the shapes
    for batch in loader:
        model(batch).sum().backward()
        time.sleep(0.1)
    seconds = {part.kind: part.seconds for part in loader.run.diagnosis.wall_clock}
    assert (seconds["start-up"], seconds["steps"]) == pytest.approx((12.1, 1.1), abs=0.01)
