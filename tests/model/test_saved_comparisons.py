"""Two saved runs, matched case by case."""

import io
import math
from dataclasses import replace

import numpy as np
import pytest

import feedrate
from benchmarks.accuracy.schedules import SCHEDULES
from feedrate.model import rows, runfile
from feedrate.model.result import Caveat, Estimate, Result
from feedrate.report import text
from feedrate.runners.machine import describe_machine
from feedrate.timing.intervals import rate_estimate, unpaired_speedup
from tests.timing.fakes import measure_schedule

MACHINE = describe_machine(None)


def case(name, rate=100.0, width=0.005, **settings):
    if rate is None:
        return Result(name=name, settings=settings, status="failed", reason="It broke.")
    estimate = Estimate(rate, rate * math.exp(-width), rate * math.exp(width))
    return Result(name=name, settings=settings, status="ok", rate=estimate)


def run_of(*results, **machine):
    return feedrate.Run(
        command=["feedrate", "measure"],
        started="",
        machine=replace(MACHINE, **machine),
        results=list(results) or None,
    )


def drawn(run):
    text.draw(run, file := io.StringIO())
    return " ".join(file.getvalue().split())


def test_cases_are_matched_in_any_order_and_the_rest_are_named():
    old = run_of(case("a"), case("b"), case("c"), case("gone"), versions={"torch": "2.1"})
    new = run_of(case("new"), case("c"), case("b", 80), case("a", 200), versions={"torch": "2.2"})
    run = feedrate.compare(old, new, max_slowdown="5%")
    assert [(each.candidate, each.verdict, each.gate) for each in run.comparisons] == [
        ("a", "faster", "passed"),
        ("b", "slower", "failed"),
        ("c", "same", "passed"),
    ]
    assert [each.speedup.value for each in run.comparisons] == [2, 0.8, 1]
    for words in (
        "Of 3 cases: 1 faster, 1 slower, 1 same.",
        "Gate failed: b is more than 5% slower.",
        "Only in the baseline: gone. Only in the candidate: new.",
        "torch 2.1 2.2",
        "These runs were not paired",
    ):
        assert words in drawn(run)


def test_cases_of_one_name_are_told_apart_by_their_settings():
    old = run_of(case("copy", 1, size=1), case("copy", 10, size=10), case("x.py:f", 5, size=5))
    new = run_of(case("copy", 20, size=10), case("y.py:f", 15, size=5), case("copy", 1, size=1))
    assert [each.speedup.value for each in feedrate.compare(old, new).comparisons] == [1, 2, 3]


@pytest.mark.parametrize(
    ("kept", "gone", "added"),
    [
        (case("bench_a", n=1), case("bench_gone", n=1), case("bench_new", 5, n=1)),
        (case("memcpy", size=1), case("memcpy", size=10), case("memcpy", 5, size=1000)),
    ],
)
def test_cases_that_are_merely_left_over_are_not_a_pair(kept, gone, added):
    run = feedrate.compare(run_of(kept, gone), run_of(kept, added), max_slowdown="5%")
    assert [each.gate for each in run.comparisons] == ["passed"]
    (old,), (new,) = run.compared.only_baseline, run.compared.only_candidate
    assert (old.split()[0], new.split()[0]) == (gone.name, added.name)


def test_settings_that_changed_are_named():
    run = feedrate.compare(run_of(case("a", n=1, m=1)), run_of(case("a", n=2, m=1, k=3)))
    assert "The settings changed: n from 1 to 2, k from unset to 3." in drawn(run)


def test_the_ranks_of_a_round_count_as_one_trial():
    trial = measure_schedule(SCHEDULES["constant"]).trials[0]

    def speedup(rounds):
        run = run_of(replace(case("a"), trials=[replace(trial, round=each) for each in rounds]))
        return feedrate.compare(run, run).comparisons[0].speedup

    assert speedup([0, 1, 2] * 8) == speedup([None] * 3) != speedup([None] * 24)


def test_neither_a_budget_nor_an_earlier_commands_lost_trace_is_an_error():
    run = run_of(replace(case("a"), warnings=[Caveat("no-trace", "Cannot save the trace.")]))
    assert feedrate.compare(run, run, budget="5s", micro=True).comparisons[0].verdict == "same"


def test_a_memcpy_is_set_only_against_that_of_its_own_size():
    def curve(allocator, rates):
        copies = (case("memcpy", rates[size], size_mb=size, allocator=allocator) for size in rates)
        return run_of(*(replace(each, unit="bytes") for each in copies))

    old, new = curve("glibc", {1: 90, 16: 20, 64: 10}), curve("tcmalloc", {16: 40, 64: 10, 128: 5})
    run = feedrate.compare(old, new)
    assert [(each.candidate, each.speedup.value) for each in run.comparisons] == [
        ("memcpy size_mb=16", 2),
        ("memcpy size_mb=64", 1),
    ]
    assert run.compared.only_baseline == ["memcpy size_mb=1"]
    assert [row["speedup"] for row in rows.of_results(run.results, run.comparisons)] == [2, 1, None]


def test_two_runs_of_one_case_each_are_compared_whatever_its_name():
    run = feedrate.compare(run_of(case("old")), run_of(case("\x1b[2Jnew", 50)))
    assert drawn(run).startswith("Slower: 0.500x the baseline's rate")
    assert "old vs \\x1b[2Jnew" in drawn(run)


def test_more_cases_widen_each_interval():
    def high(count):
        run = run_of(*(case(str(number)) for number in range(count)))
        return feedrate.compare(run, run).comparisons[0].speedup.high

    assert 1 < high(1) < high(5) < high(50)


def test_twenty_unchanged_cases_seldom_raise_even_one_alarm():
    random = np.random.default_rng(0)

    def rate(spread, trials):
        return rate_estimate(np.exp(random.normal(0, spread, trials)), 0.0), trials

    def alarms():
        speedups = [unpaired_speedup(rate(0.2, 4), rate(0.05, 9), 0.05 / 20) for _ in range(20)]
        return any(not each.low <= 1 <= each.high for each in speedups)

    assert sum(alarms() for _ in range(100)) <= 5


def test_a_case_without_a_rate_or_an_interval_is_inconclusive_and_says_why():
    once = replace(case("b"), rate=Estimate(10.0, None, None))
    old = run_of(case("a"), case("b"), replace(case("c"), rate=Estimate(0.0, 0.0, 0.0)))
    run = feedrate.compare(old, run_of(case("a", None), once, case("c")), max_slowdown=0.05)
    assert {(each.verdict, each.gate) for each in run.comparisons} == {
        ("inconclusive", "undecided")
    }
    assert [each.reason for each in run.comparisons] == [
        "It failed in the candidate.",
        "A run has only one trial of it, and so no interval.",
        "It has no rate in the baseline.",
    ]


def test_a_run_file_is_known_by_its_content_however_it_was_saved(tmp_path):
    (tmp_path / "before").write_text(runfile.encode(run_of(case("a"))), "utf-16", newline="\r\n")
    runfile.save(run_of(case("a", 300)), tmp_path / "after.txt")
    run = feedrate.compare(tmp_path / "before", tmp_path / "after.txt", output=tmp_path / "out")
    assert run.comparisons[0].speedup.value == 3
    assert feedrate.load(tmp_path / "out") == run


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (None, {}, "with another saved run"),
        ("train.py:loader", {}, "with another saved run"),
        ("absent.json", {}, "Cannot read absent.json"),
        ("notes.txt", {}, "notes.txt is not a run file"),
        (run_of(), {}, "holds no rates"),
        (run_of(case("x"), case("y")), {}, "no case in common"),
        ("run.json", {"candidate_env": {"A": "1"}}, "--candidate-env is for sources"),
        ("run.json", {"output": "run.json"}, "would overwrite"),
    ],
)
def test_what_cannot_be_compared_is_refused(tmp_path, monkeypatch, other, options, message):
    monkeypatch.chdir(tmp_path)
    runfile.save(run_of(case("a")), "run.json")
    (tmp_path / "notes.txt").write_text("notes")
    with pytest.raises(feedrate.FeedrateError, match=message):
        feedrate.compare("run.json", other, **options)


def test_a_saved_candidate_is_not_faster_for_a_longer_epoch_alone():
    old = replace(case("a"), epoch_records=100)
    new = replace(case("a", rate=200.0), epoch_records=400)
    (found,) = feedrate.compare(run_of(old), run_of(new), max_slowdown="5%").comparisons
    assert (found.verdict, found.gate) == ("inconclusive", "undecided")
