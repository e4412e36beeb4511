"""`watch` on scripts that use the real frameworks."""

import json
import subprocess
import sys

import pytest

TORCH = """
    import random, sys, time
    import torch
    from torch.utils.data import DataLoader

    class Records:
        def __len__(self):
            return 100

        def __getitem__(self, index):
            time.sleep(0.005)  # slow
            return torch.rand(2) + random.random()

    def make(**options):
        return DataLoader(Records(), batch_size=8, **options)

    def train(start, epochs):
        torch.manual_seed(0)
        random.seed(0)
        workers = {"num_workers": 1, "multiprocessing_context": start} if start != "none" else {}
        for _ in range(int(epochs)):
            for batch in make(shuffle=True, **workers):  # train
                (torch.ones(300, 300) @ torch.ones(300, 300)).exp()
                print(batch.sum().item(), random.random(), torch.rand(1).item())
        with torch.no_grad():
            print(sum(batch.sum() for batch in make()))  # validate

    if __name__ == "__main__":
        train(*sys.argv[1:])
"""
KERAS = """
    import sys, time
    import keras, numpy as np, tensorflow as tf

    def read(index):
        time.sleep(0.005)  # slow
        return np.float32([index % 3])

    def example(index):
        return (tf.ensure_shape(tf.numpy_function(read, [index], tf.float32), [1]),) * 2

    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    data = tf.data.Dataset.range(100)  # source
    data = data.map(example).batch(8)  # train
    validation = tf.data.Dataset.range(40).map(example).batch(8)  # validate
    model.fit(data, validation_data=validation, epochs=int(sys.argv[1]), verbose=0)

    model.compile("sgd", "mse", steps_per_execution=2)
    model.evaluate(tf.data.Dataset.range(44).map(example).batch(8), verbose=0)  # together

    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()  # which forbids an op that reads the clock
    model.evaluate(tf.data.Dataset.range(32).map(example).batch(8), verbose=0)
"""
GRAIN = """
    import time
    import grain
    from absl import flags

    def read(index):
        time.sleep(0.005)  # slow
        return index

    flags.FLAGS.mark_as_parsed()
    records = grain.MapDataset.range(100).map(read).to_iter_dataset(grain.ReadOptions(1, 2))
    batches = grain.experimental.ThreadPrefetchIterDataset(records.batch(8), prefetch_buffer_size=1)
    print(sum(batch.sum() for _ in range(2) for batch in batches))
"""


def line(shell, mark):
    lines = (shell.folder / "t.py").read_text().splitlines()
    number = next(n for n, text in enumerate(lines, 1) if text.endswith(f"# {mark}"))
    return f"{shell.folder / 't.py'}:{number}"


def watch(shell, script, *arguments):
    shell.write("t.py", script)
    done = shell.run(
        "watch", "-o", "run.json", "--trace", "t.json", "--", sys.executable, "t.py", *arguments
    )
    assert done.returncode == 0, done.stderr
    run = json.loads((shell.folder / "run.json").read_text())
    assert not [note for note in run["diagnosis"]["notes"] if "hook" in note]
    return done, run


def traced(shell, phase):
    events = json.loads((shell.folder / "t.json").read_text())["traceEvents"]
    processes = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    return {(processes[e["pid"]], e["name"]) for e in events if e["ph"] == phase}


def places(run):
    return [stage["where"] for stage in run["diagnosis"]["stages"]]


@pytest.mark.parametrize(("start", "epochs"), [("fork", 2), ("spawn", 1)])
def test_a_dataloader_is_seen_into_its_workers_and_gives_the_same_batches(shell, start, epochs):
    done, run = watch(shell, TORCH, start, epochs)
    train, validation = sorted(run["results"], key=lambda each: each["loop"]["evaluating"])
    assert (train["loop"]["items"], train["trials"][0]["records"]) == (13 * epochs, 100 * epochs)
    assert line(shell, "train").rpartition(":")[2] in train["name"]
    assert (validation["loop"]["evaluating"], validation["loop"]["items"]) == (True, 13)
    assert line(shell, "slow") in places(run)
    assert not any(finding["proof"] for finding in run["diagnosis"]["findings"])
    in_workers = {name for place, name in traced(shell, "X") if "worker" in place}
    assert in_workers > {"make a batch"}
    assert {name for _, name in traced(shell, "C")} == {"memory_bytes", "batches ready"}
    if start == "fork":
        command = [sys.executable, "t.py", start, str(epochs)]
        alone = subprocess.check_output(command, cwd=shell.folder, text=True, timeout=200)
        assert done.stdout == alone


def test_keras_fit_is_timed_and_an_iterator_in_a_function_is_not_observed(shell):
    _, run = watch(shell, KERAS, 2)
    results = {each["loop"]["where"]: each for each in run["results"] if each["rate"]}
    train, validation = results[line(shell, "train")], results[line(shell, "validate")]
    assert (train["loop"]["epochs"], train["epoch_records"]) == (2, 100)
    assert (train["loop"]["evaluating"], validation["loop"]["evaluating"]) == (False, True)
    assert results[line(shell, "together")]["trials"][0]["records"] == 44
    (hidden,) = [each for each in run["results"] if "tf.function" in (each["reason"] or "")]
    assert (hidden["status"], hidden["stall_share"]) == ("skipped", None)
    assert places(run) == [line(shell, mark) for mark in ("source", "slow", "train")]
    assert run["diagnosis"]["stages"][0]["share"] is None
    parts = {(each["kind"], each["loader"]) for each in run["diagnosis"]["wall_clock"]}
    assert parts > {("steps", train["name"]), ("evaluation", validation["name"])}


def test_only_the_last_of_grains_iterators_is_a_loader(shell):
    done, run = watch(shell, GRAIN)
    (result,) = run["results"]
    assert (result["loop"]["items"], result["epoch_records"], done.stdout) == (26, 100, "9900\n")
    assert line(shell, "slow") in places(run)


def test_the_time_that_tf_data_takes_to_drop_an_iterator_is_a_restart(shell):
    script = """
        import time
        import tensorflow as tf

        def read(index):
            time.sleep(0.4 * (index >= 8))  # which is under way when the loop breaks off
            return index

        data = tf.data.Dataset.range(100).map(lambda i: tf.numpy_function(read, [i], tf.int64))
        for epoch in range(4):
            for _ in zip(range(8), data.prefetch(1)):
                time.sleep(0.02)
    """
    _, run = watch(shell, script)
    seconds = {each["kind"]: each["seconds"] for each in run["diagnosis"]["wall_clock"]}
    assert seconds["restarts"] > 0.9
