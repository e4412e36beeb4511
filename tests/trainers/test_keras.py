import subprocess
import threading

import numpy as np
import pytest

import feedrate
from feedrate.agent.case import Case
from feedrate.agent.loaders import pipeline
from feedrate.agent.trial.sources import LiveSource
from feedrate.diagnosis.record_check import Different, Same
from tests.trainers import stacks

keras = pytest.importorskip("keras")

BATCHES = 12


class Numbers(keras.utils.PyDataset):
    def __init__(self, **options):
        super().__init__(**options)
        self.order, self.threads = np.arange(BATCHES), set()

    def __len__(self):
        return BATCHES

    def __getitem__(self, batch):
        self.threads.add(threading.current_thread())
        return self.features(self.order[batch]), np.zeros((4, 1), np.float32)

    def features(self, number):
        return np.arange(4 * number, 4 * number + 4, dtype=np.float32)[:, None]

    def on_epoch_end(self):
        self.order[:] = np.roll(self.order, 1)


class Noisy(Numbers):
    def features(self, number):
        return super().features(number) + np.random.rand()


class OneFile(Numbers):
    def __init__(self, file):
        super().__init__()
        self.file = file

    def features(self, number):
        self.file.seek(16 * int(number))
        return np.frombuffer(self.file.read(16).ljust(16), np.float32)[:, None]


class InFours(Numbers):
    """It gives nothing unless four threads ask at once."""

    barrier = threading.Barrier(4, timeout=30)

    def features(self, number):
        self.barrier.wait()
        return super().features(number)


def an_epoch(dataset, **settings):
    workload = pipeline.build(dataset, {}, Case("x", LiveSource(None), settings=settings))
    return sorted(int(each) for features, _ in workload.start_epoch() for each in features[:, 0])


def test_a_trial_starts_the_workers_that_fit_would():
    assert an_epoch(InFours(workers=4)) == list(range(4 * BATCHES))
    assert an_epoch(InFours(), workers=4) == list(range(4 * BATCHES))


def test_a_trial_leaves_the_order_that_on_epoch_end_changes_in_place():
    dataset = Numbers()
    an_epoch(dataset)
    assert dataset.order.tolist() == list(range(BATCHES))


def test_fit_uses_the_workers_of_a_configured_copy():
    dataset = Numbers()
    changed = feedrate.configure(dataset, {"workers": 3})
    assert (type(changed), changed.workers, dataset.workers) == (Numbers, 3, 1)
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile("sgd", "mae")
    model.fit(changed, verbose=0)
    assert int(model.optimizer.iterations) == BATCHES
    assert any("worker" in thread.name for thread in changed.threads)


def test_one_that_never_calls_its_base_class_can_be_given_workers():
    class Legacy(InFours):
        def __init__(self):
            self.order, self.threads = np.arange(BATCHES), set()

    assert an_epoch(Legacy(), workers=4) == list(range(4 * BATCHES))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prefetch": 2}, "It has: workers, use_multiprocessing, max_queue_size"),
        ({"max_queue_size": 0}, "max_queue_size"),
    ],
)
def test_a_wrong_setting_is_refused(settings, message):
    with pytest.raises(feedrate.FeedrateError, match=message):
        feedrate.configure(Numbers(), settings)


def test_threads_keep_records_that_are_random():
    assert isinstance(stacks.judged(Noisy(), 1.0, "threads", workers=3), Same)


def test_threads_that_share_a_files_position_are_seen_to_spoil_records(tmp_path):
    (tmp_path / "records").write_bytes(np.arange(4 * BATCHES, dtype=np.float32).tobytes())
    with (tmp_path / "records").open("rb") as file:
        assert isinstance(stacks.judged(OneFile(file), 1.0, "threads", workers=2), Different)


SOURCE = """
    import time
    import keras, numpy as np

    class Photos(keras.utils.PyDataset):
        def __init__(self, **options):
            super().__init__()

        def __len__(self):
            return 40

        def __getitem__(self, batch):
            time.sleep(0.03)
            return np.full((8, 2), batch, np.float32), np.zeros(8, np.float32)

    def pipeline():
        return Photos(workers=4)
"""


def test_workers_that_a_subclass_drops_are_given_to_its_base_class(shell):
    shell.write("data.py", SOURCE)
    options = ("--step-time=10ms", stacks.BUDGET, "--patch", "fix.diff")
    run = shell.json("diagnose", "data.py:pipeline", *options)
    assert stacks.records_per_item(run["results"][0]) == 8
    assert run["diagnosis"]["findings"][0]["proof"]["speedup"]["low"] > 1
    assert "+        super().__init__(workers=" in (shell.folder / "fix.diff").read_text()


WITH_A_FLAG = """
    import argparse, time
    import keras, numpy as np

    class Records(keras.utils.PyDataset):
        def __init__(self, length, **options):
            super().__init__(**options)
            self.length = length

        def __len__(self):
            return self.length

        def __getitem__(self, batch):
            time.sleep(0.04)
            return np.ones((8, 1), np.float32), np.ones(8, np.float32)

    parser = argparse.ArgumentParser()
    parser.add_argument("-j", type=int, default=1)
    parser.add_argument("--together", type=int, default=1)
    args = parser.parse_args()
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile("sgd", "mse", steps_per_execution=args.together)
    model.fit(Records(60, workers=args.j), validation_data=Records(8), epochs=2, verbose=0)
"""


@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("tensorflow", "-j 1"),
        ("tensorflow", "-j 2 --together 4"),
        ("jax", "-j 1 --together 4"),
        ("torch", "-j 2"),
    ],
)
def test_watch_counts_the_records_of_fit_and_names_the_flag(shell, backend, options):
    pytest.importorskip(backend)
    shell.env["KERAS_BACKEND"] = backend
    shell.write("train.py", WITH_A_FLAG)
    done = shell.run("watch", "-o", "run.json", "--", shell.python, "train.py", *options.split())
    assert done.returncode == 0, done.stderr
    run = stacks.saved(shell)
    train, validation = sorted(run["results"], key=lambda each: each["loop"]["evaluating"])
    assert (train["trials"][0]["records"], train["loop"]["epochs"]) == (960, 2)
    assert validation["loop"]["evaluating"]
    finding = run["diagnosis"]["findings"][0]
    assert (finding["cause"], finding["proof"], finding["flag"][0]) == ("blocking-io", None, "-j")


def test_the_fix_is_a_patch_to_the_call_of_the_base_class(shell):
    finding = stacks.diagnosed(stacks.with_scripts(shell), "keras_pydataset.py")
    assert finding["proof"]["data"] == "identical"
    assert "super().__init__(workers=" in (shell.folder / "keras_pydataset.py").read_text()


SHUFFLED_AND_AUGMENTED = """
    import random
    import keras, numpy as np
    from harness import epochs, pause

    class Records(keras.utils.PyDataset):
        def __init__(self):
            super().__init__()
            self.order = np.arange(400)

        def __len__(self):
            return 100

        def __getitem__(self, batch):
            pause(0.04)
            numbers = self.order[4 * batch : 4 * batch + 4]
            return np.float32(numbers[:, None] / 400 + np.random.rand()), np.float32(numbers % 2)

        def on_epoch_end(self):
            np.random.shuffle(self.order)

    class Log(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            pause(0.015)
            log.append(float(logs["loss"]))

        def on_epoch_end(self, epoch, logs=None):
            log.append([np.random.rand(), random.random()])
            self.model.stop_training = next(remaining, None) is None

    keras.utils.set_random_seed(0)
    log = []
    remaining = epochs(log)
    next(remaining)
    model = keras.Sequential([keras.Input([1]), keras.layers.Dropout(0.1), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(Records(), epochs=1000, callbacks=[Log()], verbose=0)
"""


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_a_diagnosed_fit_has_the_same_losses_and_random_state(shell, monkeypatch, backend):
    pytest.importorskip(backend)
    shell.env["KERAS_BACKEND"] = backend
    monkeypatch.setenv("KERAS_BACKEND", backend)
    run = stacks.diagnosed_unharmed(shell, SHUFFLED_AND_AUGMENTED)
    assert stacks.proven(run)["settings"]["workers"] > 1


IN_EXECUTIONS = """
    import time
    import keras, numpy as np, tensorflow as tf

    def read(index):
        time.sleep(0.004)
        return np.float32([index / 100])

    def example(index):
        return (tf.ensure_shape(tf.numpy_function(read, [index], tf.float32), [1]),) * 2

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([1]), keras.layers.Dropout(0.1), keras.layers.Dense(1)])
    model.compile("sgd", "mse", steps_per_execution=5, jit_compile=True)
    data = tf.data.Dataset.range(92).shuffle(92).map(example).batch(4)
    print(model.fit(data, epochs=3, shuffle=False, verbose=0).history, model.get_weights())
"""


def test_each_step_of_an_execution_is_counted_and_learns_what_it_would_unwatched(shell):
    shell.write("train.py", IN_EXECUTIONS)
    command = [shell.python, "train.py"]
    done = shell.run("watch", "-o", "run.json", "--", *command)
    assert done.returncode == 0, done.stderr
    run = stacks.saved(shell)
    (result,) = run["results"]
    assert (result["loop"]["items"], result["trials"][0]["records"]) == (3 * 23, 3 * 92)
    assert "num_parallel_calls" in run["diagnosis"]["findings"][0]["edits"][0]["code"]
    assert done.stdout == subprocess.check_output(command, cwd=shell.folder, text=True, timeout=200)


def test_no_experiment_is_run_on_a_job_whose_graph_fetches_the_batches(shell):
    command = [stacks.with_scripts(shell).python, "keras_executions.py"]
    done = shell.run("diagnose", "--stop", "-o", "run.json", "--", *command)
    assert done.returncode == 0, done.stderr
    diagnosis = stacks.saved(shell)["diagnosis"]
    assert [(e["cause"], e["proof"]) for e in diagnosis["findings"][:1]] == [("blocking-io", None)]
    assert any("under steps_per_execution" in note for note in diagnosis["notes"])
