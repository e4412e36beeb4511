"""`watch` on loaders that go round the usual methods of their frameworks."""

import importlib.util
import json
import sys

import pytest

STATEFUL = """
    import time
    from torch.utils.data import DataLoader
    from torchdata.stateful_dataloader import StatefulDataLoader

    class Records:
        def __len__(self):
            return 100

        def __getitem__(self, index):
            time.sleep(0.003)  # slow
            return index

    class Direct(DataLoader):
        def __iter__(self):
            return self._get_iterator()

    loader = StatefulDataLoader(Records(), 8, num_workers=1, persistent_workers=True)  # stateful
    seen = [time.sleep(0.01) or batch.sum().item() for batch in loader]
    for number, batch in enumerate(loader):
        time.sleep(0.01)
        if number == 7:
            state = loader.state_dict()
    loader.load_state_dict(state)
    print(sum(seen), [batch[0].item() for batch in loader])
    del loader  # or its worker is killed at exit, and leaves a folder
    for batch in Direct(Records(), 8):  # direct
        pass
"""
DISTRIBUTED = """
    import time
    import numpy as np, tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

    def read(index):
        time.sleep(0.005)  # slow
        return np.float32([index])

    def example(index):
        return {"x": tf.ensure_shape(tf.numpy_function(read, [index], tf.float32), [1])}

    def records(size):
        return tf.data.Dataset.range(100).map(example).batch(size)

    @tf.function
    def fetching_step(iterator):
        return strategy.run(tf.reduce_sum, [next(iterator)["x"]])

    for batch in strategy.experimental_distribute_dataset(records(8)):  # divided
        pass
    for batch in strategy.distribute_datasets_from_function(lambda _: records(4)):  # made
        pass
    hidden = iter(strategy.experimental_distribute_dataset(records(8)))  # hidden
    for _ in range(13):  # all: TensorFlow hangs at exit if it is still calling Python
        fetching_step(hidden)
"""


def watch(shell, script):
    shell.write("t.py", script)
    done = shell.run("watch", "-o", "run.json", "--", sys.executable, "t.py")
    assert done.returncode == 0, done.stderr
    run = json.loads((shell.folder / "run.json").read_text())
    assert not [note for note in run["diagnosis"]["notes"] if "hook" in note]
    return done, run


def line(script, mark):
    lines = enumerate(script.splitlines(), 1)
    return next(f"t.py:{number}" for number, text in lines if text.endswith(f"# {mark}"))


def made_at(run, place):
    (result,) = [each for each in run["results"] if each["name"].endswith(place)]
    return result


@pytest.mark.skipif(not importlib.util.find_spec("torchdata"), reason="needs torchdata")
def test_torchdatas_loader_is_seen_into_its_workers_and_resumes_where_it_would(shell):
    done, run = watch(shell, STATEFUL)
    assert done.stdout == "4950 [64, 72, 80, 88, 96]\n"
    stateful, direct = (made_at(run, line(STATEFUL, mark)) for mark in ("stateful", "direct"))
    assert (stateful["loop"]["items"], stateful["trials"][0]["records"]) == (31, 236)
    assert (direct["loop"]["items"], direct["epoch_records"]) == (13, 100)
    assert stateful["stall_share"] > 0 < direct["stall_share"]
    places = [stage["where"] or "" for stage in run["diagnosis"]["stages"]]
    assert any(place.endswith(line(STATEFUL, "slow")) for place in places)


def test_a_distributed_dataset_counts_every_replicas_records_and_never_a_false_zero(shell):
    _, run = watch(shell, DISTRIBUTED)
    timed = [each for each in run["results"] if each["rate"]]
    assert [(each["loop"]["items"], each["epoch_records"]) for each in timed] == [(13, 100)] * 2
    assert all(each["stall_share"] > 0 for each in timed)
    others = [each for each in run["results"] if not each["rate"]]
    assert all(each["reason"].startswith("not observed") for each in others)
    assert all(each["stall_share"] is None for each in others)
    assert any("tf.function" in each["reason"] for each in others)
    assert (run["diagnosis"]["verdict"], run["diagnosis"]["stall_share"]) == ("unknown", None)
