"""What a tf.data pipeline does again in each pass, where a cache can go, and replaying a map."""

import numpy as np
import pytest
import tensorflow as tf

from feedrate.agent.errors import UsageError
from feedrate.agent.loaders.pipeline import configured
from feedrate.agent.loaders.tf_data import repeats
from feedrate.agent.loaders.tf_data.dataset import LOADER
from feedrate.agent.loaders.tf_data.stage_settings import original_plan

Dataset = tf.data.Dataset
SECONDS = 0.3


@pytest.fixture(autouse=True)
def _time_to_count(monkeypatch):
    monkeypatch.setattr(repeats, "_COUNTING_SECONDS", 600.0)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Four of 100 numbers each."""
    paths = [str(tmp_path_factory.mktemp("records") / "numbers") for _ in range(4)]
    for place, path in enumerate(paths):
        with tf.io.TFRecordWriter(path) as writer:
            for number in range(100 * place, 100 * place + 100):
                writer.write(f"{number:01000}".encode())
    return paths


def parse(record):
    return tf.strings.to_number(tf.strings.substr(record, 990, 10))


def rows():
    return Dataset.from_tensor_slices(np.arange(40, dtype=np.float32).reshape(10, 4))


def interleaved(names):
    return names.interleave(tf.data.TFRecordDataset, cycle_length=2)


def offered(dataset, kind):
    return [each for each in LOADER.tunables(dataset) if each.kind == kind]


def counted(dataset):
    plan = original_plan(dataset)
    stage = plan.find("map")
    return repeats.Passes(plan).elements(stage) if stage in repeats.steady_stages(plan) else None


@pytest.mark.parametrize(
    "make",
    [
        lambda files: tf.data.TFRecordDataset(files).map(parse),
        lambda files: tf.data.TFRecordDataset(files).repeat().shuffle(9).take(50).map(parse),
        lambda files: interleaved(Dataset.list_files(files).repeat()).map(parse),
        lambda _: Dataset.range(400).repeat(7).map(lambda number: number + 1).repeat(),
    ],
)
def test_one_pass_is_counted_whatever_an_epoch_is(files, make):
    assert counted(make(files)) == 400


def test_files_that_are_too_long_to_count_are_judged_by_their_size(files, monkeypatch):
    monkeypatch.setattr(repeats, "_COUNTING_SECONDS", 0.0)
    assert counted(tf.data.TFRecordDataset(files).map(parse)) == pytest.approx(400, rel=0.03)


def test_what_is_random_endless_or_grouped_after_a_shuffle_does_not_repeat():
    assert counted(rows().map(lambda row: row + tf.random.uniform([]))) is None
    assert counted(Dataset.range(9).repeat().shuffle(3).batch(2).map(tf.reduce_sum)) is None
    numbers = Dataset.from_generator(lambda: range(9), output_signature=tf.TensorSpec((), "int64"))
    assert counted(numbers.map(lambda number: number + 1)) is None


def test_the_profile_says_what_repeats_where_no_cache_could_keep_the_shuffle(files):
    dataset = interleaved(Dataset.list_files(files)).map(parse).batch(8)
    assert not offered(dataset, "cache")
    found = {each.name: each.repeated_calls for each in LOADER.profile(dataset, SECONDS).stages}
    assert (found["map parse"], found["batch"]) == (400, None)


def test_a_repeat_of_the_files_moves_behind_the_cache(files):
    dataset = interleaved(Dataset.list_files(files).repeat()).shuffle(1).map(parse).batch(400)
    (cache,) = offered(dataset, "cache")
    changed = LOADER.configure(dataset, {cache.setting: cache.to})
    assert [sorted(each.numpy()) for each in changed.take(2)] == [list(range(400))] * 2
    assert LOADER.layout(changed).cached_records == 400


def test_a_map_of_shuffled_batches_is_cached_by_record_and_still_shuffled():
    dataset = rows().shuffle(10, seed=1).batch(4).map(lambda batch: {"x": batch[:, :2] * 2})
    (cache,) = offered(dataset, "cache")
    assert cache.code == ".batch(...).map(...).unbatch().cache().shuffle(...).batch(...)"
    changed = LOADER.configure(dataset, {cache.setting: cache.to})
    old, new = ([[e["x"].numpy().tolist() for e in d] for _ in "123"] for d in (dataset, changed))
    assert new == old
    assert new[1] != new[2]
    assert LOADER.layout(changed).cached_records == 10


@pytest.mark.parametrize("function", [lambda batch: batch - tf.reduce_mean(batch), tf.reduce_sum])
def test_a_map_that_mixes_the_records_of_a_shuffled_batch_is_not_cached(function):
    assert not offered(rows().shuffle(10).batch(4).map(function), "cache")


def test_a_replayed_map_is_not_called_and_its_input_is_still_read():
    read, made = [], []

    def noting(calls):
        def note(number):
            calls.append(number)
            return number

        return lambda number: tf.ensure_shape(tf.numpy_function(note, [number], tf.int64), ())

    dataset = Dataset.range(100).map(noting(read)).map(noting(made), 2).batch(10)
    second = offered(dataset, "replay")[1]
    assert (second.setting, second.stages, second.to) == ("map[1].replay", ("map[1]",), True)
    changed = configured(dataset, {second.setting: True}, "x")
    read.clear()
    made.clear()
    given = np.concatenate(list(changed)).tolist()
    assert (sorted(read), made, len(given)) == (list(range(100)), [], 100)
    assert given == [number % len(set(given)) for number in range(100)]
    assert len(set(given)) > 1


def test_outputs_of_any_shape_are_replayed():
    def uneven(number):
        values = tf.range(number + 1)
        return {"dense": values, "sparse": tf.sparse.from_dense(values), "text": "a"}

    dataset = Dataset.range(30).map(uneven).map(lambda each: tf.size(each["dense"]))
    sizes = [int(each) for each in configured(dataset, {"map[0].replay": True}, "x")]
    assert (sizes[:2], len(sizes)) == ([1, 2], 30)
    assert max(sizes) <= 12


def test_a_map_is_not_replayed_before_a_filter_or_a_reader(files):
    assert not offered(rows().map(tf.abs).filter(lambda row: row[0] > 30), "replay")
    names = Dataset.from_tensor_slices(files).map(tf.strings.strip)
    assert [each.setting for each in offered(names.map(tf.io.read_file), "replay")] == [
        "map[1].replay"
    ]


def test_a_replay_is_listed_nowhere():
    dataset = rows().map(tf.abs)
    changed = configured(dataset, {"map.replay": True}, "x")
    assert LOADER.settings(changed) == LOADER.settings(dataset)
    with pytest.raises(UsageError) as raised:
        configured(dataset, {"map.replay": True, "nothing": 1}, "x")
    assert "replay" not in str(raised.value)
    with pytest.raises(UsageError, match="no setting"):
        configured(dataset, {"batch.replay": True}, "x")


def enlarge(value):
    small = tf.fill([64, 64, 3], tf.cast(value, tf.float32))
    return tf.shape(small), tf.image.resize(tf.abs(small), (512, 512), "lanczos5")


def test_a_line_of_ops_names_its_costliest_call_and_a_replay_takes_that_out():
    dataset = Dataset.range(10**6).map(enlarge).map(lambda _, image: image * image + 1).batch(1)
    first, second = LOADER.profile(dataset, 10 * SECONDS).stages[1:3]
    assert first.lines[0].call == "tf.image.resize(...)"
    assert second.lines[0].call in ("Mul", "AddV2")
    changed = configured(dataset, {"map[0].replay": True}, "x")
    found = LOADER.profile(changed, SECONDS).stages
    assert [each.name for each in found] == ["range", first.name, second.name, "batch", "next"]
    assert found[1].lines == []
    # What is replayed looks the same each time, whatever its map does.
    assert not any(each.repeated_calls for each in found)
    assert not offered(changed, "cache")
