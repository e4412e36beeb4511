"""`feedrate compare` with real processes. No verdict is asserted that noise could change."""

import signal
import sys
import threading

import pytest

import feedrate

# Room for a busy machine, and a margin that the first few pairs are within.
BRIEFLY = ("--budget", "15s", "--margin", "900%")
PIPE = """
    import os, time

    def paced(gap=0.002):
        if "GAP" in os.environ:
            import pyarrow
        gap = float(os.environ.get("GAP", gap))
        print("the user's own output")
        for _ in range(10):
            time.sleep(gap)
            yield 1

    def broken():
        raise ValueError("refused " + os.environ["API_TOKEN"])
"""


def test_a_much_slower_candidate_fails_the_gate(shell):
    shell.write("pipe.py", PIPE)
    options = ("--candidate-env", "GAP=0.05", "--max-slowdown", "5%", "--budget", "25s")
    run = shell.json("compare", "pipe.py:paced", *options, code=3)
    (found,) = run["comparisons"]
    assert (found["verdict"], found["gate"], found["design"]) == ("slower", "failed", "trials")
    assert (found["baseline"], found["candidate"]) == ("pipe.py:paced", "pipe.py:paced GAP=0.05")
    assert [len(result["trials"]) for result in run["results"]] == [found["pairs"]] * 2
    old, new = (result["peak_memory_bytes"] for result in run["results"])
    assert found["memory_change_bytes"] == new - old
    assert run["command"][:3] == ["feedrate", "compare", "pipe.py:paced"]
    # Only the candidate imports pyarrow.
    assert run["compared"]["differences"] == []


def test_a_side_that_fails_is_reported_without_its_secret(shell):
    shell.write("pipe.py", PIPE)
    sources = ("pipe.py:broken", "pipe.py:paced")
    done = shell.run("compare", *sources, "--env", "API_TOKEN=hush-hush", "-o", "run.json")
    assert done.returncode == 1
    assert done.stdout.startswith("Inconclusive. pipe.py:broken failed.")
    assert "ValueError: refused ***" in done.stderr
    assert "hush" not in (shell.folder / "run.json").read_text()


def test_the_functions_of_two_files_are_matched_by_name(shell):
    shell.write("old.py", "def bench_sum(): sum(range(99))\ndef bench_gone(): pass")
    shell.write("new.py", "def bench_new(): pass\ndef bench_sum(): sum(range(99))")
    options = ("--micro", "--candidate-python", sys.executable, *BRIEFLY)
    run = shell.json("compare", "old.py", "new.py", *options)
    (found,) = run["comparisons"]
    assert (found["baseline"], found["unit"], found["records"]) == ("bench_sum", "calls", None)
    assert [result["unit"] for result in run["results"]] == ["calls"] * 2
    unmatched = run["compared"]["only_baseline"], run["compared"]["only_candidate"]
    assert unmatched == (["bench_gone"], ["bench_new"])


def test_a_dataset_is_compared_under_two_settings(shell):
    assert shell.run("generate", "table-parquet", "data", "--records", 64).returncode == 0
    options = ("--set", "batch_size=4", "--candidate-set", "batch_size=8", *BRIEFLY)
    run = shell.json("compare", "data", *options)
    assert [result["settings"]["batch_size"] for result in run["results"]] == [4, 8]
    assert [result["name"] for result in run["results"]] == [f"data batch_size={n}" for n in (4, 8)]
    assert run["dataset"]["format"] == "parquet"
    assert run["comparisons"][0]["records"]["outcome"] in ("identical", "reordered")


def test_an_error_names_the_side_that_met_it():
    with pytest.raises(feedrate.FeedrateError, match="In the candidate: The source is empty"):
        feedrate.compare(Unsendable(500), Unsendable(0), budget=2)


def test_ctrl_c_saves_what_had_ended_and_leaves_nothing_running(shell):
    shell.write("pipe.py", "def spin():\n    for _ in range(99): yield sum(range(9999))")
    options = ("--margin", "0%", "--max-slowdown", "0%", "-v", "-o", "run.json")
    with shell.start("compare", "pipe.py:spin", "pipe.py:spin", *options) as process:
        next(line for line in process.stderr if "trial 2" in line)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert (process.returncode, shell.leftovers()) == (130, [])
    run = feedrate.load(shell.folder / "run.json")
    assert run.interrupted
    assert [result.name for result in run.results] == [
        "pipe.py:spin (baseline)",
        "pipe.py:spin (candidate)",
    ]


class Unsendable:
    def __init__(self, records):
        self.lock, self.records = threading.Lock(), records

    def __iter__(self):
        return iter(range(self.records))


def test_live_sources_that_cannot_be_sent_are_compared_here():
    run = feedrate.compare(Unsendable(50), Unsendable(70), budget=30, margin="900%")
    assert [result.epoch_records for result in run.results] == [50, 70]
    assert {result.warnings[0].code for result in run.results} == {"in-process"}
    assert "other-records" in [caveat.code for caveat in run.comparisons[0].warnings]
    assert "50 in the baseline and 70" in run.comparisons[0].records.reason


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        (["a:b"], {}, "nothing to compare it with"),
        (["a:b"], {"candidate_settings": {"n": [1, 2]}}, "--candidate-set takes one value"),
        (["a:b", "a:c"], {"max_slowdown": 5}, "such as 5%"),
        (["a:b", "a:c"], {"margin": "-1%"}, "--margin must be a share"),
        (["a:b", "a:c"], {"micro": True, "step_time": 1}, "--step-time does not go with --micro"),
        (["a:b", "a:c"], {"cache": "cold"}, "is code"),
        ([(each for each in "ab"), [1]], {}, "runs only once"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(sources, options, message):
    with pytest.raises(feedrate.FeedrateError, match=message):
        feedrate.compare(*sources, **options)


def test_a_real_step_is_given_the_items_of_both_sides(shell):
    source = """
        import time

        def make(side):
            while True:
                time.sleep(0.002)
                yield [side]

        def step(batch):
            open(batch[0], "a").close()
    """
    shell.write("train.py", source)
    sides = ("--set", "side=old", "--candidate-set", "side=new")
    run = shell.json("compare", "train.py:make", *sides, "--step", "train.py:step", "--budget", 4)
    assert "train.py:step" in run["command"]
    assert {"old", "new"} <= {path.name for path in shell.folder.iterdir()}


def test_workers_that_repeat_the_records_of_a_long_epoch_fail_the_candidate(shell):
    pytest.importorskip("torch")
    source = """
        import time
        from torch.utils.data import DataLoader, IterableDataset

        class Stream(IterableDataset):
            def __iter__(self):
                for number in range(10**9):
                    time.sleep(0.002)
                    yield number

        loader = DataLoader(Stream(), batch_size=4)
    """
    shell.write("pipe.py", source)
    options = ("--candidate-set", "num_workers=2", "--max-slowdown", "5%", *BRIEFLY)
    run = shell.json("compare", "pipe.py:loader", *options, code=1)
    assert run["comparisons"][0]["gate"] == "undecided"
    assert "times as often as the baseline" in run["results"][1]["reason"]
