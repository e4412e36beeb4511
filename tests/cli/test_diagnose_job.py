"""`diagnose -- COMMAND` on real frameworks. The scripts sleep, so their gains show under load."""

import json
import subprocess

import pytest

# torchrun's own store listens on every interface, so the ranks get a network of their own.
OWN_NETWORK = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")

# A busy machine would use all of any budget to narrow the intervals.
BUDGET = "--budget=45s"

PLAIN = """
    import sys, time
    import feedrate

    class Pages:
        def __iter__(self):
            for page in range(int(sys.argv[1])):
                time.sleep(0.02)
                yield [page]

    for step, _ in enumerate(feedrate.watch(Pages())):
        time.sleep(0.02)
    print("trained")
    sys.exit(7)
"""


def proven(run):
    diagnosis = run["diagnosis"]
    assert diagnosis["verdict"] == "input-bound", diagnosis
    finding = next((each for each in diagnosis["findings"] if each["proof"]), None)
    assert finding, diagnosis
    assert finding["proof"]["measured_in"] == "training"
    assert finding["proof"]["speedup"]["low"] > 1
    return finding["settings"]


def stopped(shell, *command):
    done = shell.run("diagnose", "--stop", "--json", BUDGET, "--", shell.python, *command)
    assert done.returncode == 0, done.stderr
    assert "trained" not in done.stderr
    return json.loads(done.stdout)


def test_a_plain_iterable_gets_a_proof_and_is_stopped(shell):
    shell.write("train.py", PLAIN)
    assert "prefetch" in proven(stopped(shell, "train.py", 10_000))


def test_a_job_that_ends_first_keeps_its_exit_code_and_its_report(shell):
    shell.write("train.py", PLAIN)
    outputs = ("-o", "run.json", "--html", "run.html")
    done = shell.run("diagnose", "--stop", *outputs, "--", shell.python, "train.py", 12)
    assert done.returncode == 7, done.stderr
    assert "really runs" in done.stderr
    assert done.stdout.startswith("Input-bound")
    assert "No experiment was run" in done.stdout
    assert "exited with code 7" in (shell.folder / "run.html").read_text()
    assert shell.run("report", "run.json").stdout == done.stdout


@pytest.mark.parametrize("workers", [0, 2])
def test_a_call_is_proven_to_be_needed_once_while_the_job_goes_on_making_it(shell, workers):
    pytest.importorskip("torch")
    shell.write(
        "train.py",
        """
        import sys, time
        from torch.utils.data import DataLoader

        def vocabulary():
            time.sleep(0.03 * max(int(sys.argv[1]), 1))
            return {f"word {number}": number for number in range(500)}

        class Words:
            def __len__(self):
                return 100_000

            def __getitem__(self, index):
                return index, vocabulary()[f"word {index % 500}"]

        for index, number in DataLoader(Words(), None, num_workers=int(sys.argv[1])):
            assert number == index % 500
            time.sleep(0.01)
        """,
    )
    done = shell.run("diagnose", "--stop", "--json", "--", shell.python, "train.py", workers)
    assert done.returncode == 0, done.stderr
    run = json.loads(done.stdout)
    # On a busy machine, more workers can add to it.
    assert proven(run)["once"] == "train.py:14:vocabulary()"
    assert run["diagnosis"]["findings"][0]["cause"] == "invariant-work"


def test_two_ranks_share_one_proof_and_the_slow_one_is_named(shell):
    pytest.importorskip("torch")
    shell.write(
        "train.py",
        """
        import time, torch
        from torch import distributed
        from torch.utils.data import DataLoader

        class Lines:
            def __len__(self):
                return 100_000

            def __getitem__(self, index):
                time.sleep((0.005, 0.06)[rank])
                return f"line {index}"

        distributed.init_process_group("gloo")
        rank = distributed.get_rank()
        for _ in DataLoader(Lines()):
            time.sleep(0.04)
            distributed.all_reduce(torch.zeros(1))
        """,
    )
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
    feedrate = (shell.python, "-m", "feedrate", "diagnose", "--stop", BUDGET)
    done = subprocess.run(
        [*OWN_NETWORK, *feedrate, "-o", "run.json", "--", shell.python, *torchrun, "train.py"],
        cwd=shell.folder,
        env=shell.env | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    run = json.loads((shell.folder / "run.json").read_text())
    assert proven(run)["num_workers"] >= 1
    quick, slow = run["diagnosis"]["ranks"]
    assert (quick["rank"], slow["rank"]) == (0, 1)
    assert quick["stall_share"] < slow["stall_share"]
    assert "Rank 1 holds the others up" in done.stdout


def test_an_adopted_fix_runs_from_the_next_epoch_and_its_gain_is_reported(shell):
    pytest.importorskip("torch")
    shell.write(
        "train.py",
        """
        import time
        from torch.utils.data import DataLoader

        class Lines:
            def __len__(self):
                return 12

            def __getitem__(self, index):
                time.sleep(0.045)
                return f"line {index}"

        loader, epochs_with_workers = DataLoader(Lines()), 0
        for _ in range(200):
            lines = [batch[0] for batch in loader if not time.sleep(0.015)]
            assert lines == [f"line {index}" for index in range(12)]
            epochs_with_workers += loader.num_workers > 0
            if epochs_with_workers == 4:
                break
        """,
    )
    done = shell.run("diagnose", "--adopt", "--json", BUDGET, "--", shell.python, "train.py")
    assert done.returncode == 0, done.stderr
    run = json.loads(done.stdout)
    adoption = run["diagnosis"]["adoption"]
    assert (adoption["settings"], adoption["items"]) == (proven(run), 4 * 12)
    assert adoption["speedup"]["value"] > 1


def test_keras_gets_a_proof(shell):
    pytest.importorskip("tensorflow")
    shell.write(
        "train.py",
        """
        import os, time
        import keras, numpy as np, tensorflow as tf

        def read(index):
            time.sleep(0.02)
            return np.full(4, index, np.float32)

        def example(index):
            return tf.ensure_shape(tf.numpy_function(read, [index], tf.float32), [4]), 0.0

        class Step(keras.callbacks.Callback):
            def on_train_batch_begin(self, batch, logs=None):
                time.sleep(0.02)
                self.model.stop_training = os.path.exists("run.json")

        model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1)])
        model.compile("adam", "mae")
        dataset = tf.data.Dataset.range(100_000).map(example).batch(4)
        model.fit(dataset, callbacks=[Step()], shuffle=False, verbose=0)
        os._exit(0)  # TensorFlow hangs at exit while it prefetches from a Python function
        """,
    )
    done = shell.run("diagnose", "-o", "run.json", "--budget=50s", "--", shell.python, "train.py")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Input-bound") == 2
    assert proven(json.loads((shell.folder / "run.json").read_text()))


def test_grain_gets_a_proof(shell):
    pytest.importorskip("grain")
    shell.write(
        "train.py",
        """
        import time
        import grain

        def read(index):
            time.sleep(0.015)
            return index

        reading = grain.ReadOptions(num_threads=1, prefetch_buffer_size=8)
        for _ in grain.MapDataset.range(100_000).map(read).to_iter_dataset(reading).batch(4):
            time.sleep(0.02)
        """,
    )
    assert proven(stopped(shell, "train.py"))["num_threads"] > 1
