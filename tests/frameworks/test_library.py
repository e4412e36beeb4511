"""`feedrate.measure` on the examples, and on live pipelines as in a notebook."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

import feedrate

EXAMPLES = Path(__file__).parents[2] / "examples"


def codes(run):
    return [warning.code for warning in run.results[0].warnings]


@pytest.mark.parametrize(
    ("source", "framework", "settings"),
    [
        ("tf_data.py:make_dataset", "tensorflow", {"num_parallel_calls": [None, 2]}),
        ("torch_loader.py:make_loader", "torch", {"num_workers": [0, 2]}),
        ("grain_dataset.py:make_dataset", "grain", {"num_threads": [0, 2]}),
    ],
)
def test_each_example_is_measured_with_every_record_counted(source, framework, settings, one_trial):
    run = feedrate.measure(
        EXAMPLES / source, args={"length": 100}, settings=settings, epochs=2, budget=60
    )
    assert framework in run.machine.versions
    assert [result.trials[0].records for result in run.results] == [200, 200]
    label_bytes = {"torch": 8, "tensorflow": 4, "grain": 0}[framework]
    record_bytes = 96 * 96 * 3 + label_bytes
    for result in run.results:
        assert result.bytes_per_second / result.rate.value == pytest.approx(record_bytes)


def test_a_function_is_sent_to_its_own_processes():
    run = feedrate.measure(lambda count: range(count), args={"count": 30}, epochs=2, budget=1)
    assert run.results[0].epoch_records == 30
    assert "in-process" not in codes(run)


def test_a_pipeline_that_cannot_be_pickled_runs_inline_with_a_warning():
    class Locked:
        def __init__(self):
            self.lock = threading.Lock()

        def __iter__(self):
            return iter(range(30))

    run = feedrate.measure(Locked(), epochs=2, budget=1)
    assert run.results[0].epoch_records == 30
    assert "in-process" in codes(run)


def test_a_bare_generator_gives_one_trial_and_no_interval():
    (result,) = feedrate.measure((number for number in range(5000)), budget=5).results
    assert [trial.records for trial in result.trials] == [5000]
    assert result.rate.low is None


def test_a_notebooks_dataset_reaches_spawned_workers():
    code = """
import feedrate
from torch.utils.data import DataLoader

class Squares:
    def __len__(self): return 10
    def __getitem__(self, index): return index * index

loader = DataLoader(Squares(), batch_size=4, num_workers=1, multiprocessing_context="spawn")
result = feedrate.measure(loader, epochs=1, budget=12).results[0]
print(result.reason or result.epoch_records, "in-process" in [w.code for w in result.warnings])
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=200)
    assert output == "10 False\n"
