"""Every command runs inside the network of a cluster that can reach nothing but loopback."""

import importlib.util
import json
import subprocess
import textwrap

import pytest

from benchmarks.cluster import loopback
from tests.trainers import stacks

SOURCE = """
    import time
    import ray

    def collate(batch):
        time.sleep(0.06)
        return batch["id"]

    def numbers(count):
        if not ray.is_initialized():
            ray.init(log_to_driver=False)
        ray.data.DataContext.get_current().execution_options.preserve_order = True
        return ray.data.range(count)

    def batches():
        return numbers(4000).iter_batches(batch_size=10)
"""


@pytest.fixture(scope="module")
def cluster():
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs ray")
    if reason := loopback.why_unavailable():
        pytest.skip(reason)
    with loopback.LoopbackCluster() as running:
        yield running


@pytest.fixture
def python(cluster, shell):
    """Runs it in the shell's folder, and returns its output."""
    shell.write("source.py", SOURCE)

    def run(*arguments):
        done = subprocess.run(
            cluster.inside(shell.python, *arguments),
            cwd=shell.folder,
            env=cluster.env | {"RAY_ADDRESS": cluster.address},
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_measure_counts_its_rows_under_the_setting(python):
    options = ("--set", "prefetch_batches=3", "--budget=20s", "--json")
    output = python("-m", "feedrate", "measure", "source.py:batches", *options)
    (result,) = json.loads(output)["results"]
    assert (result["settings"], stacks.records_per_item(result)) == ({"prefetch_batches": 3}, 10)


def test_a_live_one_is_measured_in_the_process_that_is_connected(python, shell):
    script = """
        import feedrate, source

        feedrate.measure(source.batches(), budget=15, output="run.json")
    """
    python("-c", textwrap.dedent(script))
    (result,) = stacks.saved(shell)["results"]
    assert stacks.records_per_item(result) == 10
    assert "cannot be sent to another process" in json.dumps(result)


def test_a_configured_copy_collates_as_many_batches_at_once_and_keeps_its_arguments(python):
    script = """
        import threading
        import feedrate, source

        barrier = threading.Barrier(3, timeout=60)

        def collate(batch):
            barrier.wait()
            return batch["id"].tolist()

        numbers = source.numbers(13)
        own = numbers.iter_torch_batches(batch_size=2, drop_last=True, collate_fn=collate)
        print(list(feedrate.configure(own, {"prefetch_batches": 3})))
    """
    pytest.importorskip("torch")
    output = python("-c", textwrap.dedent(script))
    assert json.loads(output.splitlines()[-1]) == [[each, each + 1] for each in range(0, 12, 2)]


def test_watch_names_the_flag_and_passes_over_rays_own_loops(python, shell):
    pytest.importorskip("torch")
    script = """
        import argparse
        import source

        parser = argparse.ArgumentParser()
        parser.add_argument("--ahead", type=int, default=1)
        args = parser.parse_args()
        numbers = source.numbers(600)
        numbers.take(2)
        options = dict(batch_size=10, collate_fn=source.collate)
        for batch in numbers.iter_torch_batches(prefetch_batches=args.ahead, **options):
            pass
    """
    shell.write("train.py", script)
    python("-m", "feedrate", "watch", "-o", "run.json", "--", shell.python, "train.py")
    run = stacks.saved(shell)
    (result,) = run["results"]
    assert (result["loop"]["kind"], result["trials"][0]["records"]) == ("Ray Data", 600)
    (finding,) = (each for each in run["diagnosis"]["findings"] if each["flag"])
    assert (finding["flag"][0], finding["proof"]) == ("--ahead", None)


def test_a_fix_is_proven_as_a_patch_and_the_job_keeps_its_batches(python, shell):
    pytest.importorskip("torch")
    script = """
        import os, time
        import source

        expected = 0
        for batch in source.numbers(200_000).iter_torch_batches(
            batch_size=10, collate_fn=source.collate
        ):
            assert batch.tolist() == list(range(expected, expected + 10))
            expected += 10
            time.sleep(0.02)
            if os.path.exists("run.json"):
                break
    """
    shell.write("train.py", script)
    options = (stacks.BUDGET, "--patch", "fix.diff", "-o", "run.json")
    python("-m", "feedrate", "diagnose", *options, "--", shell.python, "train.py")
    finding = stacks.proven(stacks.saved(shell))
    assert finding["proof"]["data"] == "identical"
    subprocess.run(["git", "apply", "fix.diff"], cwd=shell.folder, check=True)
    value = finding["settings"]["prefetch_batches"]
    assert f"prefetch_batches={value}" in (shell.folder / "train.py").read_text()


def test_a_job_that_waits_for_rays_workers_gets_their_stage_and_no_experiment(python, shell):
    script = """
        import time
        import ray, source

        def fetch(batch):
            time.sleep(0.1)
            return batch

        source.numbers(1)
        # Few enough that a copy starts within its part of the budget on a busy machine.
        blocks = ray.data.range(4000, override_num_blocks=400)
        for batch in blocks.map_batches(fetch, concurrency=1).iter_batches(batch_size=10):
            time.sleep(0.01)
    """
    shell.write("train.py", script)
    options = ("--stop", stacks.BUDGET, "-o", "run.json")
    python("-m", "feedrate", "diagnose", *options, "--", shell.python, "train.py")
    diagnosis = stacks.saved(shell)["diagnosis"]
    assert any("it waits for Ray's workers" in note for note in diagnosis["notes"])
    assert any("fetch" in stage["name"] and stage["opaque"] for stage in diagnosis["stages"])
    assert not any(each["proof"] for each in diagnosis["findings"])
