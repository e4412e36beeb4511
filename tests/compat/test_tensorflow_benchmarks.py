"""A subclass as TensorFlow's own are written, with only the import changed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.microbench.profiles import event_names

SCRIPT = """
import json, os, sys
import tensorflow as tf
from feedrate.compat import tensorflow as benchmarks_test_base
import tensorflow.python.eager.benchmarks_test_base  # defines the same flags

def planted():
    return tf.ones((2, 2)) @ tf.ones((2, 2))

def run_benchmark(func, num_iters, execution_mode=None):
    assert execution_mode == "a mode"
    for _ in range(num_iters):
        func()
    return num_iters * (0.002 if num_iters > 100 else 0.003)

def wrapped(method):
    def decorated(self):
        return method(self)
    return decorated

class Ops(benchmarks_test_base.MicroBenchmarksBase):
    def _run(self, func):
        self.run_report(run_benchmark, func, 250, "a mode")

    @wrapped
    def benchmark_product(self):
        self._run(planted)

class Named(benchmarks_test_base.MicroBenchmarksBase):
    def _get_benchmark_name(self):
        return "its_own"

    def benchmark_plain(self):
        self.run_report(run_benchmark, planted, 250, execution_mode="a mode")

def report(read):
    from tensorflow.core.util.test_log_pb2 import BenchmarkEntries
    (entry,) = BenchmarkEntries.FromString(open(read, "rb").read()).entry
    extras = {name: each.string_value or each.double_value for name, each in entry.extras.items()}
    return {"name": entry.name, "iters": entry.iters, "wall_time": entry.wall_time, **extras}

# As under pytest: nothing has parsed the command line, which holds another program's flags.
given, sys.argv = sys.argv, ["pytest", "--durations=3"]
Named().benchmark_plain()
sys.argv = given
try:
    tf.test.main()
except SystemExit as exit:
    assert not exit.code
print(json.dumps([report("entry-Ops.benchmark_product"), report("entry-Named.its_own")]))
"""


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmarks")
    (folder / "ops.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "ops.py", "--benchmark_filter=Ops", "--xprof", f"--logdir={folder}/logs"],
        cwd=folder,
        env={**os.environ, "TEST_REPORT_FILE_PREFIX": "entry-"},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_without_xprof_it_reports_microseconds_per_call(entries):
    assert entries[1] == {
        "name": "Named.its_own",
        "iters": 250,
        "wall_time": 2000,
        "examples_per_sec": 500,
        "us_per_example": 2000,
    }


def test_xprof_adds_two_runs_of_100_calls_under_the_benchmark_methods_name(entries):
    entry = dict(entries[0])
    plain, python = (Path(entry.pop(key)) for key in ("xprof link", "xprof link with python trace"))
    assert entry == {
        **entries[1],
        "name": "Ops.benchmark_product",
        "us_per_example with xprof": 3000,
        "us_per_example with xprof and python": 3000,
    }
    assert (plain.parent.name, python.name) == ("logs", f"{plain.name}_with_python")
    calls = [
        sum(name.endswith(" planted") for name in event_names(each)) for each in (plain, python)
    ]
    assert calls == [0, 100]


def test_without_tensorflow_the_import_gives_the_install_line():
    code = "import sys; sys.modules['tensorflow'] = None; import feedrate.compat.tensorflow"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert "pip install 'feedrate[tensorflow]'" in done.stderr.splitlines()[-1]
