"""`micro` on the real frameworks: modes, waiting and profiles."""

from pathlib import Path

import pytest

from feedrate.agent.case import Process
from feedrate.microbench import runtime
from feedrate.microbench.choices import MODES
from feedrate.microbench.micro.functions import function_cases, in_calls
from feedrate.microbench.micro.micro_benchmark import Profiler, suite_cases
from feedrate.timing.observer import Observer
from feedrate.timing.sweep import Sweep
from tests.microbench.profiles import event_names
from tests.timing.fakes import codes

PLANTED = {
    "tensorflow": ("import tensorflow as tf; x = tf.ones((8, 8))", "MatMul"),
    "torch": ("import torch; x = torch.ones(8, 8)", "aten::mm"),
    "jax": ("import jax; x = jax.numpy.ones((8, 8))", "matmul"),
}


def once(cases, runner):
    sweep = Sweep(cases, runtime.goal(None, 0.02, 1), runner, Observer())
    sweep.run()
    results = [in_calls(result) for result in sweep.results()]
    assert [result.reason for result in results] == [None] * len(cases)
    return results


def of_file(file, framework, runner, modes=()):
    return function_cases(file, {}, Process(framework=framework), runner, modes)


def test_the_built_in_suite_runs_every_framework_and_mode(runner):
    cases = suite_cases(["tensorflow", "torch", "jax", "numpy"], [], Process())
    results = once([case for case in cases if case.settings["op"] != "add"], runner)
    assert len(results) == 7
    assert all(result.rate for result in results)


def test_each_mode_is_the_one_that_runs(script, runner, tmp_path):
    file = script(f"""
        import os, tensorflow as tf
        x = tf.Variable(1.0)
        def bench_note():
            mode = tf.executing_eagerly(), tf.config.experimental.get_synchronous_execution()
            with open({str(tmp_path / "seen")!r}, "w") as file:
                file.write(str(mode))
            return x + 1
    """)
    seen = []
    for case in of_file(file, "tensorflow", runner, MODES):
        (result,) = once([case], runner)
        assert "constant-graph" not in codes(result)
        seen.append((tmp_path / "seen").read_text())
    assert seen == ["(True, True)", "(True, False)", "(False, True)"]


def test_a_graph_that_can_lose_its_work_is_pointed_out(script, runner):
    file = script("""
        import tensorflow as tf
        def bench_constants(): return tf.ones((64, 64)) @ tf.ones((64, 64))
        x = tf.ones((64, 64))
        def bench_no_output(): x @ x
        v = tf.Variable(x)
        def bench_no_output_of_a_variable(): v @ v
    """)
    for result in once(of_file(file, "tensorflow", runner, ["function"]), runner):
        assert "constant-graph" in codes(result), result.name


# Each keeps its results out of the harness's sight, or returns them, and checks them when the
# loop has ended.
OUTSTANDING = """
    import jax, tensorflow as tf, time
    from feedrate.microbench.micro.call_loop import prepare
    def bench_jax():
        x, kept = jax.numpy.ones((500, 500)), []
        for call in (lambda: kept.append(x @ x), lambda: kept.append(x @ x) or {"y": kept[-1]}):
            prepare(call).loop(5)
            assert all(each.is_ready() for each in kept)
        return lambda: None
    def bench_tensorflow():
        ended = []
        def slow():
            time.sleep(0.02)
            ended.append(1)
            return 1
        graph = tf.function(lambda: tf.numpy_function(slow, [], tf.int64))
        prepare(lambda: graph(), "async").loop(5)
        assert len(ended) == 7  # with the two calls that prepare makes
        return lambda: None
"""


def test_asynchronous_work_is_done_when_a_loop_ends(script, runner):
    results = once(of_file(script(OUTSTANDING), "tensorflow", runner), runner)
    assert [result.facts["set_up"] for result in results] == [True, True]


@pytest.mark.parametrize("framework", PLANTED)
def test_xprof_opens_both_profiles_and_one_holds_python_calls(script, runner, tmp_path, framework):
    set_up, op = PLANTED[framework]
    file = script(f"{set_up}\ndef planted(x): return x @ x\ndef f(): return planted(x)")
    (case,) = of_file(f"{file}:f", framework, runner)
    earlier = tmp_path / "out" / "benches-py-f"
    earlier.mkdir(parents=True)
    profiler = Profiler(str(tmp_path / "out"), [], Process())
    result = profiler.profiled(case, once([case], runner)[0], runner)

    assert [each.python for each in result.profiles] == [True, False], result.warnings
    assert list(earlier.iterdir()) == []
    for profile in result.profiles:
        assert profile.profiler == framework
        assert 1 <= profile.calls <= 100
        assert profile.call_seconds > 0
        names = event_names(Path(profile.path))
        assert any(op in name for name in names)
        assert sum(name.endswith("planted") for name in names) == profile.calls * profile.python


def test_a_function_of_no_framework_is_profiled_too(shell):
    shell.write("plain.py", "def planted(): return sorted(range(99))")
    (result,) = shell.json("micro", "plain.py:planted", "--profile", "out")["results"]
    with_python, _ = result["profiles"]
    assert any(name.endswith("planted") for name in event_names(Path(with_python["path"])))
