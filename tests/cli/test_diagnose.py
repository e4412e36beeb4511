"""The real command. Its gains come from sleeping, so they are there on a busy machine too."""

import pytest

import feedrate

STORE = """
    import time
    import torch
    from torch.utils.data import DataLoader

    def read_blob(index):
        time.sleep(0.025)
        return index

    class Blobs:
        def __len__(self):
            return 100_000

        def __getitem__(self, index):
            return torch.tensor([read_blob(index)])

    def loader():
        return DataLoader(Blobs(), batch_size=4)
"""
PAGES = """
    import time

    def pages():
        while True:
            time.sleep(0.02)
            yield [1, 2]

    def step(first, second):
        time.sleep(0.02)

    def broken():
        raise OSError("no such bucket")
"""


def test_a_waiting_loader_gets_its_line_and_more_workers_than_cores(shell):
    shell.write("store.py", STORE)
    run = shell.json("diagnose", "store.py:loader", "--step-time", "30ms", "--budget", "90s")
    finding = run["diagnosis"]["findings"][0]
    assert (run["diagnosis"]["verdict"], finding["cause"]) == ("input-bound", "blocking-io")
    assert finding["where"].endswith("store.py:7")
    assert finding["proof"], str(run["diagnosis"]["tried"])
    assert finding["fix_where"].endswith("store.py:18")
    assert finding["settings"]["num_workers"] >= 4
    assert finding["proof"]["data"] == "identical"
    assert finding["proof"]["checked"].startswith("the first")
    assert run["results"][1]["settings"] == finding["settings"]


def test_a_real_step_is_given_a_batchs_parts(shell):
    shell.write("pages.py", PAGES)
    run = shell.json("diagnose", "pages.py:pages", "--step", "pages.py:step", "--budget", "10s")
    assert run["diagnosis"]["verdict"] == "input-bound"
    assert run["diagnosis"]["step_seconds"] > 0.015
    assert "the step alone" in [result["name"] for result in run["results"]]


def test_a_dataset_is_taken_apart_by_rung_and_by_field(shell):
    assert shell.run("generate", "sparse-tfrecord", "data", "--records", "2000").returncode == 0
    run = shell.json("diagnose", "data", "--step-time", "100ms", "--budget", "8s")
    names = [stage["name"] for stage in run["diagnosis"]["stages"]]
    assert names[:4] == ["read", "decompress", "split", "parse"]
    assert "field label" in names


def test_the_fields_of_a_columnar_dataset_share_out_its_cost(shell):
    assert shell.run("generate", "petastorm", "data", "--records", "200").returncode == 0
    run = shell.json("diagnose", "data", "--step-time", "1s", "--budget", "12s")
    shares = {stage["name"]: stage["share"] for stage in run["diagnosis"]["stages"]}
    fields = [share for name, share in shares.items() if name.startswith("field ")]
    assert 0.3 < sum(fields) <= 1.001


def test_a_pipeline_that_raises_fails_with_its_own_error(shell):
    shell.write("pages.py", PAGES)
    done = shell.run("diagnose", "pages.py:broken")
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "No verdict.")
    assert "no such bucket" in done.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"step_time": "resnet"}, "resnet50-h100"),
        ({"step_time": 20}, "Give --step-time a unit"),
        ({"step_time": "1ms", "step": len}, "Give one of them"),
        ({"step": "train"}, "file.py:function"),
        ({"accelerators": 8}, "add --step-time or --step"),
        ({"max_memory": "lots"}, "such as 500MB"),
        ({"settings": {"prefetch": [1, 2]}}, "To sweep, use measure"),
    ],
)
def test_bad_usage_names_the_remedy(options, words):
    with pytest.raises(feedrate.FeedrateError, match=words):
        feedrate.diagnose([1, 2, 3], **options)


def test_a_live_generator_is_refused_before_any_of_it_is_used():
    live = (number for number in range(3))
    with pytest.raises(feedrate.FeedrateError, match="Pass the function that makes it"):
        feedrate.diagnose(live)
    assert list(live) == [0, 1, 2]


def test_workers_can_make_their_sockets_under_a_long_temporary_folder(shell):
    shell.write("store.py", STORE)
    folder = shell.folder / ("t" * 60)
    folder.mkdir()
    shell.env["TMPDIR"] = str(folder)
    result = shell.result("store.py:loader", "--set", "num_workers=2", "--budget", "4s")
    assert result["status"] == "ok"
