"""`micro` on plain functions: its arithmetic on a fake clock, and the real command."""

import asyncio
import io
import itertools
import json
import random
import signal
import sys
import threading
from concurrent.futures import Future

import pytest

import feedrate
from feedrate.agent.case import Case, Process
from feedrate.agent.errors import UsageError
from feedrate.agent.timeline.marks import Go, Length
from feedrate.agent.trial.sources import LiveSource
from feedrate.microbench import runtime
from feedrate.microbench.micro import call_loop
from feedrate.microbench.micro.functions import function_cases, in_calls
from feedrate.microbench.micro.micro_trial import MicroSource
from feedrate.model.result import Estimate, Result
from feedrate.report import text
from feedrate.report.views import micro
from feedrate.runners.inline import InlineRunner
from feedrate.timing.observer import Observer
from feedrate.timing.sweep import Sweep
from feedrate.timing.timeline import Timeline
from tests.timing.fakes import FakeTime, codes

# A budget only bounds these runs, which end after a few trials.
BENCHES = """
    import pathlib
    DATA = list(range(100))
    def bench_sum(times=1):
        return [sum(DATA) for _ in range(times)]
    def bench_nothing():
        pass
    def bench_broken():
        raise KeyError("planted")
    def helper():
        raise SystemExit("never called")
    bench_size = 3
    print("noise")
"""


@pytest.fixture(autouse=True)
def few_short_trials(monkeypatch):
    monkeypatch.setattr("feedrate.microbench.micro.micro_benchmark.TRIAL_SECONDS", 0.03)
    monkeypatch.setattr("feedrate.microbench.micro.micro_benchmark.MOST_TRIALS", 2)


def on_fake_clock(make, trial_seconds=0.02, trials=3):
    time = FakeTime()
    runner = InlineRunner(
        lambda _: call_loop.calibrated(call_loop.prepare(make(time)), time.now), time.clock
    )
    case = Case("f", MicroSource(LiveSource(None)))
    sweep = Sweep([case], runtime.goal(None, trial_seconds, trials), runner, Observer())
    sweep.run()
    return in_calls(sweep.results()[0])


@pytest.mark.parametrize("seconds", [1e-6, 3e-4, 1e-2, 2.0])
def test_the_time_per_call_is_exact_and_leaves_out_the_first_call(seconds):
    def make(time):
        costs = iter([5.0])
        return lambda: time.sleep(next(costs, seconds))

    result = on_fake_clock(make)
    assert 1 / result.rate.value == pytest.approx(seconds, rel=1e-3)
    assert result.facts["loops"] == pytest.approx(max(1, call_loop.ITEM_SECONDS / seconds), abs=1)
    assert (result.unit, result.items_per_second) == ("calls", result.rate.value)
    assert codes(result) == []


def test_a_machines_slow_moments_in_short_trials_are_not_taken_for_a_trend():
    chance = random.Random(0)

    def make(time):
        moods = (mood for _ in itertools.count() for mood in [chance.choice([1, 1, 1, 1.8])] * 10)
        return lambda: time.sleep(0.004 * next(moods))

    assert not any("not-steady" in codes(on_fake_clock(make, 0.25, 2)) for _ in range(40))


def test_a_function_that_slows_with_every_call_is_not_steady():
    chance = random.Random(0)

    def make(time):
        calls = itertools.count(100)
        return lambda: time.sleep(next(calls) * 1e-5 * chance.uniform(0.97, 1.03))

    assert "not-steady" in codes(on_fake_clock(make, 0.15, 8))


def test_a_function_that_returns_a_function_is_its_set_up():
    def make(time):
        def set_up():
            time.sleep(3.0)
            return lambda: time.sleep(1e-4)

        return set_up

    result = on_fake_clock(make)
    assert 1 / result.rate.value == pytest.approx(1e-4, rel=1e-3)
    assert result.facts["set_up"]


def test_a_returned_model_is_not_taken_for_the_function_to_time():
    assert "set_up" not in call_loop.prepare(lambda: lambda *inputs: 1 / 0).facts


def test_the_loop_grows_if_it_was_calibrated_before_the_function_had_warmed_up():
    time, costs = FakeTime(), iter([0.1, 0.1])
    prepared = call_loop.prepare(lambda: time.sleep(next(costs, 1e-5)))
    items = call_loop.calibrated(prepared, time.now).start_epoch()
    assert [next(items) for _ in range(10)] == [1, 2, 4, 8, 16, 32, 64, 128, 128, 128]


@pytest.mark.parametrize("wrap", [lambda future: future, lambda future: {"a": [future]}])
def test_a_future_is_waited_for(wrap):
    futures = []

    def call():
        futures.append(Future())
        threading.Timer(0.02, futures[-1].set_result, [1]).start()
        return wrap(futures[-1])

    call_loop.prepare(call).loop(3)
    assert [future.done() for future in futures] == [True] * 4


def test_a_coroutine_is_awaited_even_where_an_event_loop_is_running():
    ended = []

    async def call():
        await asyncio.sleep(0)
        ended.append(True)

    async def as_in_a_notebook():
        call_loop.prepare(call).loop(3)

    asyncio.run(as_in_a_notebook())
    assert len(ended) == 4


def test_a_generator_is_said_to_have_done_no_work():
    (result,) = feedrate.micro(lambda: (each for each in range(9))).results
    assert "lazy-items" in codes(result)


def test_each_bench_function_of_a_file_gets_a_result(script):
    nothing, total, broken = (
        {each.name: each for each in feedrate.micro(script(BENCHES)).results}[name]
        for name in ("bench_nothing", "bench_sum", "bench_broken")
    )
    assert "near-loop-cost" in codes(nothing)
    assert "near-loop-cost" not in codes(total)
    assert total.rate.low < total.rate.value < total.rate.high
    assert (broken.status, broken.unit) == ("failed", "calls")
    assert "planted" in broken.reason


def test_settings_and_arguments_reach_the_function(script, tmp_path):
    file = script("def touch(folder, size): open(f'{folder}/{size}.seen', 'w').close()")
    run = feedrate.micro(f"{file}:touch", args={"folder": str(tmp_path)}, settings={"size": [1, 2]})
    assert [each.settings for each in run.results] == [{"size": 1}, {"size": 2}]
    assert sorted(path.name for path in tmp_path.glob("*.seen")) == ["1.seen", "2.seen"]


def test_a_function_that_cannot_be_sent_runs_in_this_process():
    lock = threading.Lock()
    (result,) = feedrate.micro(lambda: lock.locked()).results
    assert result.rate
    assert "in-process" in codes(result)


def test_variables_are_refused_for_a_function_that_cannot_be_sent():
    lock = threading.Lock()
    with pytest.raises(UsageError, match="Put it in a file"):
        feedrate.micro(lambda: lock.locked(), env={"A": "1"})


def test_a_trial_can_be_run_in_slices(runner):
    (case,) = function_cases("math:pi.hex", {}, Process(), runner)
    timeline, totals = Timeline(), []
    with runner.start(case, 120) as trial:
        trial.prepare()
        for _ in range(5):
            for chunk in trial.run(Go(Length(seconds=0.01), 0.01)):
                timeline.add(chunk)
            totals.append(timeline.records)
    assert totals == sorted(set(totals))
    assert timeline.records > timeline.items


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("absent.py", {}, "no file absent.py"),
        ("data/train", {}, "names no function"),
        ("empty.py", {}, "no function named bench_"),
        ("benches.py:DATA", {}, "is a list"),
        ("benches.py:bench_sun", {}, "Did you mean 'bench_sum'"),
        ("benches.py:bench_sum", {"args": {"n": 1}}, "it takes: times"),
        ("benches.py", {"mode": "lazy"}, "--mode takes sync, async, function"),
        ("benches.py", {"profile": "benches.py"}, "--profile takes a folder"),
        ("benches.py", {"output": "benches.py"}, "overwrite the source"),
        (None, {"framework": "mxnet"}, "--framework takes"),
        (None, {"framework": "jax", "mode": "sync"}, "--mode is TensorFlow's"),
        (None, {"args": {"n": 1}}, "Name one as SOURCE"),
        (3, {}, "cannot be called"),
    ],
)
def test_bad_usage_names_its_cause(script, tmp_path, monkeypatch, source, options, words):
    script(BENCHES)
    script("", "empty.py")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(feedrate.FeedrateError, match=words):
        feedrate.micro(source, **options)


def test_missing_frameworks_are_skipped_unless_they_were_asked_for(script, tmp_path):
    script(
        "import sys; sys.modules.update(tensorflow=None, torch=None, jax=None)", "sitecustomize.py"
    )
    env = {"PYTHONPATH": str(tmp_path)}
    run = feedrate.micro(env=env)
    assert {(each.settings["framework"], each.status) for each in run.results} == {
        ("numpy", "ok"),
        *((name, "skipped") for name in ("tensorflow", "torch", "jax")),
    }
    text.draw(run, screen := io.StringIO())
    assert "feedrate[torch]" in screen.getvalue()
    with pytest.raises(feedrate.FeedrateError, match=r"pip install 'feedrate\[jax\]'"):
        feedrate.micro(framework="numpy,jax", env=env, python=sys.executable)


def test_a_file_that_cannot_be_loaded_is_a_failed_case_and_json_stays_clean(shell):
    shell.write("benches.py", "print('noise'); raise KeyError('planted')")
    (result,) = shell.json("micro", "benches.py", code=1)["results"]
    assert "planted" in result["reason"]


def test_a_function_that_hangs_fails_at_its_budget(script):
    file = script("import time\ndef stuck():\n    time.sleep(999)")
    (result,) = feedrate.micro(f"{file}:stuck", budget="2s").results
    assert result.status == "failed"
    assert "so it seems to hang" in result.reason


def test_ctrl_c_saves_the_run(shell):
    shell.write("benches.py", "import time\ndef bench_slow(): open('began', 'w'); time.sleep(99)")
    with shell.start("micro", "benches.py", "-o", "run.json") as process:
        shell.wait_until((shell.folder / "began").exists)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert process.returncode == 130
    assert json.loads((shell.folder / "run.json").read_text())["interrupted"]
    assert shell.leftovers() == []


def in_mode(mode, rate, **facts):
    estimate = Estimate(rate, 0.9 * rate, 1.1 * rate)
    return Result(
        name=f"f mode={mode}", settings={"mode": mode}, status="ok", rate=estimate, facts=facts
    )


@pytest.mark.parametrize(
    ("other", "line"),
    [
        (in_mode("function", 300), "f: use @tf.function, 3.0x as fast as sync."),
        (in_mode("function", 110), "f: no mode is shown to beat sync."),
        (in_mode("function", 300, constant_graph=True), "f: no mode is shown to beat sync."),
    ],
)
def test_a_mode_is_advised_only_if_its_gain_is_clear_and_real(other, line):
    assert micro.conclusions([in_mode("sync", 100), other]) == [line]


def test_settings_named_like_the_suites_are_the_users_own():
    results = [
        Result(name=f"f op={op}", settings={"framework": "x", "op": op}, status="ok", rate=rate)
        for op, rate in (("add", Estimate(200, 190, 210)), ("mul", Estimate(100, 90, 110)))
    ]
    assert micro.conclusions(results)[0].startswith("f op=add is the fastest")
