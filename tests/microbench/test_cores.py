"""`cores`: the traps of thread pools and folding on the real frameworks, and the arithmetic."""

import contextlib
import io
import itertools
import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest

import feedrate
from feedrate.agent.case import Process
from feedrate.microbench import affinity, runtime
from feedrate.microbench.cores import cores_benchmark, speedups
from feedrate.microbench.cores.cores_trial import ProductSource
from feedrate.microbench.cores.speedups import scaled
from feedrate.microbench.frameworks.arrays import operands
from feedrate.model.result import Estimate, Result
from feedrate.report import text
from tests.timing.fakes import codes

CPUS = len(os.sched_getaffinity(0))
SIZE = 96
GAINS = "torch runs 1.90x as fast on 2 cores as on 1"
NO_GAIN = "torch gains little or nothing from more than 1 core"


@pytest.fixture(scope="module")
def cores(runner):
    """The real command, with one short trial a case and the frameworks imported once."""

    class Shared(contextlib.nullcontext):
        start = runner.start

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("feedrate.microbench.cores.cores_benchmark.LocalRunner", lambda _: Shared())
        patch.setattr("feedrate.microbench.cores.cores_benchmark.TRIAL_SECONDS", 0.03)
        patch.setattr("feedrate.microbench.cores.cores_benchmark.MOST_TRIALS", 1)
        patch.setattr("feedrate.microbench.cores.cores_benchmark.SLICE_SECONDS", 0.01)
        yield feedrate.cores


@pytest.fixture(scope="module")
def run(cores):
    return cores(1, 3, size=SIZE)


def drawn(run):
    text.draw(run, screen := io.StringIO())
    return screen.getvalue()


def in_one_line(page):
    return " ".join(page.split())


def test_every_framework_and_each_of_tensorflows_three_ways_is_rated(run):
    series = ["tensorflow devs", "tensorflow inter", "tensorflow intra", "torch", "jax", "numpy"]
    names = [f"{name} cores={count}" for name in series for count in (1, 3)]
    assert [(each.name, each.reason) for each in run.results] == [(name, None) for name in names]
    for result in run.results:
        products = result.settings["cores"] if result.settings["framework"] == "tensorflow" else 1
        assert result.unit == "flops"
        flops = result.rate.value * result.scaling.wall_seconds
        assert flops == pytest.approx(products * 2 * SIZE**3)


def test_only_the_chosen_setting_follows_the_count(run):
    facts = {each.name: each.facts for each in run.results}
    keys = ("devices", "inter_op_threads", "intra_op_threads", "placement")
    assert [
        [facts[f"tensorflow {way} cores=3"][key] for key in keys]
        for way in cores_benchmark.FOLLOWERS
    ] == [
        [3, 1, 1, "1 on CPU:0, 1 on CPU:1, 1 on CPU:2"],
        [1, 3, 1, "3 on CPU:0"],
        [1, 1, 3, "3 on CPU:0"],
    ]
    threads = [
        facts[f"{name} cores={n}"]["threads"] for name in ("torch", "numpy", "jax") for n in (1, 3)
    ]
    assert threads == [1, 3, 1, 3, 1, min(3, CPUS)]


def test_the_report_leads_with_the_setting_and_its_table_fits_80_columns(run):
    page = drawn(run)
    conclusion, table = page.split("GFLOP/s")
    assert "threadpoolctl.threadpool_limits(" in conclusion or "numpy: more cores" in conclusion
    assert "1 on CPU:0, 1 on CPU:1, 1 on CPU:2" in in_one_line(table)
    assert all(len(line) <= 80 for line in page.splitlines() if "%" in line)


def test_each_count_gets_thread_pools_of_its_own_size(runner):
    """In one process, the first session would size the pools for all the later ones."""
    template = ProductSource("", 1, SIZE, ("inter", "intra"))
    threads = []
    for case in cores_benchmark.product_cases(template, ["tensorflow"], [1, 5, 2], Process()):
        with runner.start(case, 120) as trial:
            trial.prepare()
            threads.append(psutil.Process(trial._process.pid).num_threads())
    assert threads[1] - threads[0] >= 2 * 4
    assert threads[0] < threads[2] < threads[1]


def test_a_product_that_was_folded_away_is_reported_and_never_rated(cores):
    run = cores(2, framework="tensorflow", use_intra=True, const_fold=True, size=SIZE)
    (result,) = run.results
    assert (result.status, result.rate, result.scaling, result.trials) == ("ok", None, None, [])
    assert (result.facts["products_run"], codes(result)[-1]) == (0, "folded-away")
    assert "--no-const-fold" in drawn(run)


def test_fed_inputs_need_no_conversion_and_no_copy():
    for matrix in operands(33):
        assert (matrix.dtype, matrix.shape, matrix.ctypes.data % 64) == (np.float32, (33, 33), 0)


def test_the_trace_shows_a_product_on_each_device_and_that_devices_alone_take_turns(
    cores, tmp_path
):
    cores(2, framework="tensorflow", use_devs=True, size=256, trace=tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    devices = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    products = sorted(
        (e for e in events if e["ph"] == "X" and "MatMul" in e["name"]), key=lambda e: e["ts"]
    )
    assert sorted(devices[e["pid"]][-5:] for e in products) == ["CPU:0"] * 3 + ["CPU:1"] * 3
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1 for a, b in itertools.pairwise(products))


def test_a_users_function_is_confined_and_told_the_count(cores, script, tmp_path):
    file = script("""
        import os
        def work(folder, cores):
            seen = len(os.sched_getaffinity(0)), os.environ["OMP_NUM_THREADS"]
            with open(f"{folder}/{cores}.seen", "w") as file:
                file.write(str(seen))
    """)
    many = CPUS + 1
    one, more = cores([1, many], source=f"{file}:work", args={"folder": str(tmp_path)}).results
    assert (tmp_path / "1.seen").read_text() == "(1, '1')"
    assert (tmp_path / f"{many}.seen").read_text() == f"({CPUS}, '{many}')"
    assert (one.unit, one.scaling.recommended, more.scaling.recommended) == ("calls", True, False)
    assert ["past-usable-cores" in codes(each) for each in (one, more)] == [False, True]


def test_the_process_of_one_count_stands_still_while_the_other_is_timed(cores, script, tmp_path):
    file = script("""
        import os, pathlib, psutil
        def work(folder):
            pathlib.Path(folder, f"{os.getpid()}.pid").touch()
            for other in {int(x.stem) for x in pathlib.Path(folder).glob("*.pid")} - {os.getpid()}:
                status = psutil.Process(other).status()
                pathlib.Path(folder, f"{os.getpid()}.saw").write_text(status)
    """)
    cores(1, 2, source=f"{file}:work", args={"folder": str(tmp_path)})
    assert [each.read_text() for each in tmp_path.glob("*.saw")] == [psutil.STATUS_STOPPED] * 2


def test_a_function_that_allows_no_second_copy_of_itself_still_gets_its_speed_up(
    cores, script, tmp_path
):
    file = script("""
        import fcntl, os
        def work(lock):
            fcntl.flock(os.open(lock, os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lambda: sum(range(1000))
    """)
    _, two = cores(1, 2, source=f"{file}:work", args={"lock": str(tmp_path / "lock")}).results
    assert (two.scaling.base_cores, "not-paired" in codes(two)) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["0"], "at least 1"),
        (["99999"], "from 1 to 1024"),
        (["--size", "0"], "--size must be"),
        (["--size", "9999999"], "Lower --size"),
        (["2", "--size", "12000", "--const-fold"], "Lower --size"),
        (["--use-devs", "--framework", "torch"], "for --framework tensorflow"),
        (["--source", "math:sqrt", "--size", "8"], "built-in product"),
        (["--source", "math"], "takes one function"),
        (["--trace", "absent/trace.json"], "not a folder"),
    ],
)
def test_bad_usage_is_refused_before_any_trial(shell, arguments, words):
    done = shell.run("cores", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


@pytest.mark.parametrize(("usable", "counts"), [(0.5, [1]), (2, [1, 2]), (12, [1, 2, 4, 8])])
def test_the_default_counts_are_the_powers_of_two_up_to_the_usable_cores(usable, counts):
    assert cores_benchmark.core_counts([], usable) == counts


def test_each_physical_core_is_taken_before_any_is_taken_twice(tmp_path):
    for cpu, siblings in enumerate(["0-1", "0-1", "2-3", "2-3"]):
        (tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        (tmp_path / f"cpu{cpu}/topology/thread_siblings_list").write_text(siblings)
    assert affinity.spread({0, 1, 2, 3}, tmp_path) == [0, 2, 1, 3]


def series(rates, spread=1.02):
    return [
        Result(
            name=f"torch cores={count}",
            settings={"framework": "torch", "cores": count},
            status="ok",
            rate=Estimate(rate, rate / spread, rate * spread),
            items_per_second=rate / 10,
            busy_cores=count,
            facts={"setting": f"threads({count})"},
        )
        for count, rate in rates.items()
    ]


@pytest.fixture(scope="module")
def report_of(cores):
    """The report of a real run that has these results in place of its own, in one line."""
    run = cores(1, framework="numpy", size=SIZE)
    return lambda results: in_one_line(drawn(replace(run, results=results)))


def test_speed_up_and_efficiency_are_against_the_lowest_count():
    _, four = scaled(series({2: 100, 4: 150}), {}, usable_cores=8)
    scaling = four.scaling
    assert (scaling.base_cores, scaling.speedup.value, scaling.efficiency) == (2, 1.5, 0.75)
    assert scaling.speedup.high == pytest.approx(1.5 * 1.02 ** (2**0.5))
    assert (scaling.wall_seconds, scaling.cpu_seconds) == pytest.approx((1 / 15, 4 / 15))


def test_a_paired_speed_up_overrules_rates_that_the_machines_swings_have_moved():
    paired = Estimate(1.9, 1.8, 2.0)
    _, two = scaled(series({1: 100, 2: 105}, spread=1.5), {"torch cores=2": paired}, 2)
    assert (two.scaling.speedup, two.scaling.recommended) == (paired, True)
    assert two.rate == Estimate(105, 105 / 1.5, 105 * 1.5)


@pytest.mark.parametrize(
    ("low", "busy_cores", "threads", "words"),
    [
        (1.9, 2, None, None),
        (2.8, 2, None, "the same work takes 33% less CPU time. More cores bring more cache"),
        (2.8, 2, 2, "less CPU time. With one intra-op thread"),
        (2.8, 2.9, None, "keeps 2.9 cores busy, against 1.0"),
        (2.8, None, None, "could not be counted"),
    ],
)
def test_a_speed_up_that_surely_passes_the_count_is_explained(
    report_of, low, busy_cores, threads, words
):
    one, two = series({1: 100, 2: 300})
    one.facts["intra_op_threads"], two.facts["intra_op_threads"] = threads and 1, threads
    paired = {two.name: Estimate(3, low, 9 / low)}
    page = report_of(scaled([one, replace(two, busy_cores=busy_cores)], paired, 2))
    assert ("The speed-up passes 2x" in page) == bool(words)
    assert not words or words in page


def test_several_frameworks_get_one_headline_that_counts_only_proven_gains(report_of):
    results = [
        replace(each, name=f"{name} {each.name}", settings=each.settings | {"framework": name})
        for name, rate, spread in (("a", 190, 1.02), ("b", 150, 1.02), ("c", 199, 2))
        for each in series({1: 100, 2: rate}, spread)
    ]
    assert report_of(scaled(results, {}, 2)).startswith(
        "More cores speed up a matrix product in 2 of 3 frameworks, by 1.50x to 1.90x."
    )


@pytest.mark.parametrize(
    ("rates", "spread", "line"),
    [
        ({1: 100, 2: 190, 4: 195}, 1.02, f"{GAINS} (1.84-1.96). Use: threads(2)"),
        ({1: 100, 2: 190, 8: 700}, 1.02, f"{GAINS} (1.84-1.96). Use: threads(2)"),
        ({1: 100, 2: 190}, 2, f"{GAINS} (0.712-5.07), but that is unproven. Use: threads(2)"),
        ({1: 100, 2: 103}, 1.02, f"{NO_GAIN}. Use: threads(1)"),
        ({1: 100, 2: 103}, 1.3, f"{NO_GAIN}, but that is unproven. Use: threads(1)"),
    ],
)
def test_the_advice_is_the_fewest_usable_cores_that_give_nearly_the_best_rate(
    report_of, rates, spread, line
):
    assert report_of(scaled(series(rates, spread), {}, usable_cores=4)).startswith(line)


@pytest.mark.parametrize(
    ("rates", "words"),
    [({1: 100, 4: 190}, "more cores help"), ({4: 100, 8: 100}, "No count is a usable one")],
)
def test_counts_past_the_usable_cores_give_no_setting(report_of, rates, words):
    results = [
        runtime.warned(each, speedups.of_cores(each, usable_cores=2, idle_cores=2))
        for each in scaled(series(rates), {}, usable_cores=2)
    ]
    assert words in report_of(results)
    assert "Use:" not in report_of(results)


def test_advice_from_a_busy_machine_is_unproven(report_of):
    results = [
        runtime.warned(each, speedups.of_cores(each, usable_cores=2, idle_cores=0.9))
        for each in scaled(series({1: 100, 2: 90}), {}, usable_cores=2)
    ]
    assert [codes(each) for each in results] == [[], ["busy-machine"]]
    assert report_of(results).startswith(f"{NO_GAIN}, but that is unproven.")


def test_a_process_that_spins_leaves_less_than_all_cores_idle():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinning:
        try:
            assert speedups.idle_cores() < CPUS - 0.2
        finally:
            spinning.kill()
