"""Real pipelines: how their records are counted, and copies of them with other settings."""

import functools

import grain
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from grain.experimental import RebatchIterDataset
from torch.utils.data import DataLoader, IterableDataset

from feedrate.agent.case import Case
from feedrate.agent.errors import UsageError
from feedrate.agent.items.meter import meter_for
from feedrate.agent.items.sizes import size_bytes
from feedrate.agent.loaders import pipeline
from feedrate.agent.loaders.loader import loader_for
from feedrate.agent.trial.sources import LiveSource


def records_of_each_item(source, **settings):
    workload = pipeline.build(source, {}, Case("source", LiveSource(None), settings))
    meter, counts = None, []
    for item in workload.start_epoch():
        meter = meter or workload.meter_for(item)
        counts.append(meter.count if isinstance(meter.count, int) else meter.count(item))
    return counts


def images():
    return tf.data.Dataset.from_tensor_slices(np.zeros((10, 6, 6), np.float32))


def generated_batches():
    return tf.data.Dataset.from_generator(
        lambda: (np.zeros((size, 3)) for size in (4, 2)), output_signature=tf.TensorSpec([None, 3])
    )


@pytest.mark.parametrize(
    ("make", "counts"),
    [
        (images, [1] * 10),
        (lambda: images().batch(4).map(lambda x: {"x": x}).prefetch(1), [4, 4, 2]),
        (lambda: images().padded_batch(4), [4, 4, 2]),
        (lambda: images().ragged_batch(4), [4, 4, 2]),
        (lambda: images().batch(4, num_parallel_calls=2), [4, 4, 2]),
        (lambda: images().batch(4).unbatch(), [1] * 10),
        (lambda: images().batch(5).unbatch().batch(4), [4, 4, 2]),
        (lambda: images().batch(5).rebatch(4), [4, 4, 2]),
        (lambda: images().batch(2).batch(3), [6, 4]),
        (lambda: images().batch(5).flat_map(tf.data.Dataset.from_tensor_slices), [1] * 10),
        (lambda: tf.data.Dataset.range(2).interleave(lambda _: images().batch(8)), [8, 8, 2, 2]),
        (lambda: images().bucket_by_sequence_length(lambda _: 1, [5], [4, 4]), [4, 4, 2]),
        (lambda: images().batch(4).enumerate(), [4, 4, 2]),
        (lambda: tf.data.Dataset.zip(images(), images().batch(4)), [4, 4, 2]),
        (lambda: tf.data.Dataset.sample_from_datasets([images().batch(5)] * 2), [5] * 4),
        (lambda: tf.data.Dataset.sample_from_datasets([images()] * 2), [1] * 20),
        (lambda: images().batch(4).map(tf.sparse.from_dense), [4, 4, 2]),
        (generated_batches, [4, 2]),
        (lambda: generated_batches().unbatch(), [1] * 6),
    ],
)
def test_tf_data_records_follow_the_declared_batching(make, counts):
    assert records_of_each_item(make()) == counts


def test_a_cache_below_a_repeat_is_found_with_its_size():
    dataset = images().batch(5).cache().repeat().prefetch(1)
    layout = loader_for(dataset).layout(dataset)
    assert (layout.endless, layout.caches, layout.cached_records) == (True, True, 10)


def test_tf_data_settings_change_a_copy_and_keep_its_values():
    dataset = tf.data.Dataset.range(20)
    for factor in (2, 3):
        dataset = dataset.map(lambda x: x * factor)  # noqa: B023 (tracing again would use 3 twice)
    dataset = dataset.map(lambda x: tf.numpy_function(np.negative, [x], tf.int64), 2)
    dataset = dataset.batch(8).prefetch(1)
    library = loader_for(dataset)
    before = library.settings(dataset)
    changes = {"map[0].num_parallel_calls": 4, "map[2].num_parallel_calls": None, "buffer_size": 5}
    changed = library.configure(dataset, changes)
    assert library.settings(changed) == before | changes
    assert library.settings(dataset) == before
    assert np.concatenate(list(changed)).tolist() == list(range(0, -120, -6))
    assert records_of_each_item(dataset, **changes) == [8, 8, 4]


def test_tf_data_interleave_and_shuffle_settings_are_found():
    dataset = tf.data.Dataset.range(3).interleave(
        lambda n: tf.data.Dataset.from_tensors(n).repeat(2), cycle_length=3, num_parallel_calls=2
    )
    dataset = dataset.shuffle(7).prefetch(2)
    changes = {"cycle_length": 1, "shuffle.buffer_size": 1, "num_parallel_calls": "AUTOTUNE"}
    changed = loader_for(dataset).configure(dataset, changes)
    assert list(changed.as_numpy_iterator()) == [0, 0, 1, 1, 2, 2]


def test_an_unknown_setting_lists_the_real_ones():
    with pytest.raises(UsageError, match=r"no setting 'workers'.*num_workers"):
        records_of_each_item(DataLoader(range(4)), workers=2)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(np.zeros((5, 3)))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("make", "counts"),
    [
        (lambda: DataLoader(range(10), batch_size=4, shuffle=True), [4, 4, 2]),
        (lambda: DataLoader(range(10), batch_size=4, collate_fn=sum, num_workers=2), [4, 4, 2]),
        (lambda: DataLoader(range(10), batch_sampler=[[0], [1, 2, 3]], collate_fn=sum), [1, 3]),
        (lambda: DataLoader(Stream(), batch_size=4, num_workers=2), [4, 4, 1, 1]),
    ],
)
def test_dataloader_records_are_the_samples_whatever_the_collation(make, counts):
    assert records_of_each_item(make()) == counts


def test_dataloader_settings_change_a_copy_and_keep_its_subclass():
    class Doubling(DataLoader):
        def __iter__(self):
            return (2 * batch for batch in super().__iter__())

    loader = Doubling(range(6), batch_size=2, num_workers=2, persistent_workers=True)
    changed = loader_for(loader).configure(loader, {"num_workers": 0, "batch_size": 4})
    assert [batch.tolist() for batch in changed] == [[0, 2, 4, 6], [8, 10]]
    assert (loader.num_workers, loader.batch_sampler.batch_size) == (2, 2)


def grain_rows():
    return grain.MapDataset.source(list(np.zeros((10, 6))))


def grain_loader():
    sampler = grain.samplers.IndexSampler(10, grain.sharding.NoSharding(), num_epochs=1)
    batch = grain.transforms.Batch(4)
    return grain.DataLoader(data_source=grain_rows(), sampler=sampler, operations=[batch])


@pytest.mark.parametrize(
    ("make", "counts"),
    [
        (grain_rows, [1] * 10),
        (lambda: grain_rows().batch(4), [4, 4, 2]),
        (lambda: grain_rows().to_iter_dataset().batch(4).map(np.sqrt), [4, 4, 2]),
        (lambda: RebatchIterDataset(grain_rows().to_iter_dataset().batch(5), 4), [4, 4, 2]),
        (grain_loader, [4, 4, 2]),
    ],
)
def test_grain_records_follow_the_declared_batching_under_any_settings(make, counts):
    assert records_of_each_item(make()) == counts
    source = make()
    library = loader_for(source)
    assert library.settings(library.configure(source, {"num_threads": 1}))["num_threads"] == 1
    assert library.settings(source)["num_threads"] == 16
    assert records_of_each_item(source, num_threads=1) == counts


def test_grain_workers_that_are_already_there_can_be_changed_or_taken_out(tmp_path):
    def start(folder, index, count):
        (folder / f"{index} of {count}").touch()

    batches = grain.MapDataset.range(12).to_iter_dataset(grain.ReadOptions(2, 100)).batch(2)
    options = grain.MultiprocessingOptions(num_workers=2, per_worker_buffer_size=3)
    source = batches.mp_prefetch(options, functools.partial(start, tmp_path)).map(np.negative)
    library = loader_for(source)
    before = {"num_workers": 2, "num_threads": 2, "prefetch_buffer_size": 100}
    tunables = {
        tunable.kind: (tunable.setting, tunable.now) for tunable in library.tunables(source)
    }
    assert (tunables["processes"], tunables["threads"]) == (("num_workers", 2), ("num_threads", 2))
    for changes in ({"num_workers": 1, "num_threads": 5}, {"num_workers": 0}):
        changed = library.configure(source, changes)
        assert library.settings(changed) == before | changes
        items = list(library.for_trial(changed))
        assert np.concatenate(items).tolist() == list(range(0, -12, -1))
    assert type(next(iter(changed.parents[0]))) is np.ndarray  # and not one in shared memory
    assert [path.name for path in tmp_path.iterdir()] == ["0 of 1"]
    assert library.settings(source) == before


def test_a_grain_loader_whose_private_parts_have_moved_has_no_settings_and_no_known_batching():
    loader = grain_loader()
    loader.moved = vars(loader).pop("_operations")
    library = loader_for(loader)
    assert (library.tunables(loader), library.batching(loader)) == ([], None)


def test_tensors_are_sized_by_what_they_hold():
    assert size_bytes(tf.constant(["abc", "de"])) == 5
    assert size_bytes(tf.zeros((2, 3), tf.int16)) == 12
    assert size_bytes(tf.ragged.constant([[1.0], [2.0, 3.0]])) == 3 * 4 + 3 * 8
    assert size_bytes(torch.zeros(2, 3, dtype=torch.float16)) == 12
    assert size_bytes(torch.eye(100).to_sparse()) == 100 * 4 + 200 * 8


def test_a_jax_array_is_waited_for():
    matrix = jnp.ones((1000, 1000))
    finish = meter_for({"x": matrix}, None, None).finish
    assert finish({"x": matrix @ matrix @ matrix})["x"].is_ready()
