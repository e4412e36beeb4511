"""Jobs under `diagnose --` learn what they would without it, and their checkpoints are valid.

Each trains until the report has been saved, and is then run alone for as many epochs.
"""

import json
import subprocess

COMMON = """
    import json, os, sys, time

    ALONE = len(sys.argv) > 1

    def pause(seconds):
        time.sleep(0 if ALONE else seconds)

    def is_over(epochs):
        return epochs == int(sys.argv[1]) if ALONE else os.path.exists("run.json")

    def finish(epochs, result, **others):
        with open("draft", "w") as file:
            json.dump({"epochs": epochs, "result": result, **others}, file)
        os.rename("draft", "alone.json" if ALONE else "diagnosed.json")
"""
TORCH = """
    import itertools, torch
    from torchdata.stateful_dataloader import StatefulDataLoader
    from common import *

    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 600

        def __getitem__(self, index):
            pause(0.005)
            return torch.arange(4.0) * index / 600, index

    def make():
        return StatefulDataLoader(Slow(), batch_size=4, shuffle=True)

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    loader, epochs, states, batches, queued = make(), 0, [], [], []
    while not is_over(epochs):
        for step, (inputs, indices) in enumerate(loader, 1):
            optimizer.zero_grad()
            model(inputs).sub(1).square().mean().backward()
            optimizer.step()
            pause(0.004)
            if loader._iterator._num_yielded > step + 1 and step < 149:
                queued.append(len(states))
            states.append(loader.state_dict())
            batches.append(indices.tolist())
        epochs += 1
    resumed = []
    for place in queued[:: max(len(queued) // 8, 1)]:
        (again := make()).load_state_dict(states[place])
        resumed.append(next(iter(again))[1].tolist() == batches[place + 1])
    finish(epochs, [batches, [each.tolist() for each in model.parameters()]], resumed=resumed)
"""
KERAS = """
    import keras, numpy as np, tensorflow as tf
    from common import *

    keras.utils.set_random_seed(0)

    def fetch(index):
        pause(0.005)
        return np.float32(np.arange(4) * index / 600)

    def load(index):
        return tf.ensure_shape(tf.numpy_function(fetch, [index], tf.float32), [4]), 1.0

    dataset = tf.data.Dataset.range(600).shuffle(600).map(load).batch(4)
    dataset = dataset.map(lambda inputs, label: (inputs + tf.random.normal([4]), label))
    layers = [keras.Input([4]), keras.layers.Dense(8), keras.layers.Dropout(0.5)]
    model = keras.Sequential([*layers, keras.layers.Dense(1)])
    model.compile("sgd", "mse")

    class Ending(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            self.model.stop_training = is_over(epoch + 1)

    history = model.fit(dataset, epochs=1000, verbose=0, shuffle=False, callbacks=[Ending()])
    finish(len(history.epoch), [each.tolist() for each in model.get_weights()])
"""
GRAIN = """
    import grain
    from common import *

    reads = 0

    def fetch(index):
        global reads
        reads += 1
        pause(0.005)
        return index

    dataset = grain.MapDataset.range(600).shuffle(seed=0).repeat().map(fetch)
    dataset = dataset.to_iter_dataset(grain.ReadOptions(0, 0)).batch(4)
    batches, states, queued, iterator = [], [], [], iter(dataset)
    while not is_over(len(batches)):
        batches.append(next(iterator).tolist())
        states.append(iterator.get_state())
        queued += [len(batches) - 1] * (reads > 4 * len(batches))
        pause(0.004)
    resumed = []
    for place in queued[: -1 : max(len(queued) // 8, 1)]:
        iterator.set_state(states[place])
        resumed.append(next(iterator).tolist() == batches[place + 1])
    finish(len(batches), [batches, states], resumed=resumed)
"""
# A candidate crashes in mid-block. The job then kills feedrate, and breaks that epoch off.
SAMPLER = """
    import ctypes, signal, traceback, torch
    from common import *

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    job, feedrate = os.getpid(), os.getppid()

    class Sampler:
        def __init__(self):
            self.consumed = 0

        def __iter__(self):
            while True:
                made.append(self.consumed)
                self.consumed += 1
                yield self.consumed - 1

    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 10**6

        def __getitem__(self, index):
            reads.extend([index] * (os.getpid() != job))
            # A worker's fourth batch, which the first block reaches however slow the machine is.
            if len(reads) > 12 and "_supply" in [each.name for each in traceback.extract_stack()]:
                open("crashed", "w").close()
                ctypes.string_at(0)
            pause(0.005)
            return index

    made, reads, seen, positions = [], [], [], []
    sampler = Sampler()
    loader = torch.utils.data.DataLoader(Slow(), batch_size=4, sampler=sampler)
    was_ahead = False
    for epoch in range(2):
        for step, batch in enumerate(loader):
            seen += batch.tolist()
            positions.append(sampler.consumed == len(seen))
            pause(0.004)
            if not was_ahead and os.path.exists("crashed") and len(made) > len(seen) + 20:
                was_ahead, last = True, step + 3
                os.kill(feedrate, signal.SIGKILL)
                time.sleep(1)
            if step == (40 if epoch else last if was_ahead else 3000):
                break
    finish(2, seen == list(range(len(seen))), positions=all(positions))
"""
FUNCTION = """
    from common import *

    class Trainer:
        def __init__(self):
            self.position, self.steps = 0, 0

        def get_batch(self):
            pause(0.005)
            self.position += 1
            return [self.position]

        def train(self):
            seen = []
            while not is_over(self.steps):
                seen.append([self.get_batch(), self.position])
                self.steps += 1
                pause(0.005)
            finish(self.steps, seen)

    Trainer().train()
"""
CLASS = """
    import threading
    from common import *

    class Data:
        def __iter__(self):
            for number in range(100):
                pause(0.01)
                threads.add(threading.current_thread().name)
                yield number

    threads, epochs, last = set(), [], False
    while not last:
        last = is_over(len(epochs) + 1)
        threads.clear()
        epochs.append([item for item in Data() if not pause(0.01)])
    finish(len(epochs), epochs, threads=list(threads))
"""


def outcome(shell, name):
    return json.loads((shell.folder / f"{name}.json").read_text())


def unharmed(shell, script, *options):
    """The run, and what the job has noted. Its result is the one that it has alone."""
    shell.write("common.py", COMMON)
    shell.write("train.py", script)
    done = shell.run("diagnose", *options, "-o", "run.json", "--", shell.python, "train.py")
    assert done.returncode == 0, done.stderr
    run = outcome(shell, "run")
    diagnosed = outcome(shell, "diagnosed")
    command = [shell.python, "train.py", str(diagnosed["epochs"])]
    subprocess.run(command, cwd=shell.folder, check=True, timeout=200)
    assert diagnosed["result"] == outcome(shell, "alone")["result"]
    notes = " ".join(run["diagnosis"]["notes"])
    assert "with free data" in [each["name"] for each in run["results"]], notes
    assert "not identical" not in notes
    return run, diagnosed


def had_candidate_blocks(run):
    return any(each["pairs"] for each in run["comparisons"] or ())


def test_a_pytorch_job_learns_the_same_weights_and_resumes_from_mid_block(shell):
    run, job = unharmed(shell, TORCH, "--budget", "45s")
    assert had_candidate_blocks(run), run["diagnosis"]
    assert (job["epochs"] > 1, set(job["resumed"])) == (True, {True})


def test_a_keras_job_learns_the_same_weights(shell):
    run, job = unharmed(shell, KERAS, "--budget", "45s")
    assert had_candidate_blocks(run), run["diagnosis"]
    assert job["epochs"] > 1


def test_a_grain_job_resumes_from_mid_block(shell):
    _, job = unharmed(shell, GRAIN, "--budget", "8s")
    assert set(job["resumed"]) == {True}


def test_a_named_method_keeps_its_position(shell):
    unharmed(shell, FUNCTION, "--budget", "3s", "--loader", "train.py:Trainer.get_batch")


def test_a_class_that_is_made_for_each_epoch_stays_one_loader_and_adopts_a_prefetch(shell):
    options = ("--budget", "40s", "--adopt", "--loader", "train.py:Data")
    run, job = unharmed(shell, CLASS, *options)
    assert run["diagnosis"]["adoption"], run["diagnosis"]
    assert job["threads"] == ["feedrate-prefetch"]
    assert not any("#2" in each["name"] for each in run["results"])


def test_a_job_outlives_a_crashing_copy_and_feedrate_with_its_samplers_count_right(shell):
    shell.write("common.py", COMMON)
    shell.write("train.py", SAMPLER)
    with shell.start("diagnose", "--", shell.python, "train.py") as process:
        _, errors = process.communicate(timeout=200)
    assert (process.returncode, "Traceback" in errors) == (-9, False), errors
    assert outcome(shell, "diagnosed") == {"epochs": 2, "result": True, "positions": True}
    assert (shell.folder / "crashed").exists()
    shell.wait_until(lambda: shell.leftovers() == [])
