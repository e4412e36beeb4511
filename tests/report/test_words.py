"""Runs with gaps in them: a report says what is known, and no more."""

from dataclasses import replace

import pytest

from feedrate.api.report import render
from feedrate.model.result import Caveat, Estimate, Result
from feedrate.report import ladder_words, micro_words, run_words
from feedrate.report.outline import outline_of
from feedrate.report.outline.facts import leading
from tests.report.stored import stored

UNSTEADY = [Caveat("not-steady", "It kept slowing.")]


def case(name, rate, spread=0.01, **more):
    ends = (None, None) if spread is None else (rate * (1 - spread), rate * (1 + spread))
    more.setdefault("settings", {"rung": name})
    return Result(name=name, status="ok", rate=Estimate(rate, *ends), **more)


def with_results(run, **changes):
    return replace(run, results=[replace(each, **changes) for each in run.results])


def test_the_ladder_names_the_rung_whose_cost_is_clear_of_the_others():
    steps = [case("read", 1000), case("decode", 100), case("delivery", 100)]
    assert ladder_words.verdict(steps) == "It costs most to decode: 90% of the time."
    assert [row[-1] for row in ladder_words.rows(steps)] == ["1.00 ms", "9.00 ms", "in the noise"]


def test_the_ladder_names_no_rung_when_the_costs_overlap():
    steps = [case("read", 1000, 0.2), case("decode", 480, 0.2), case("delivery", 1000, 0.2)]
    assert ladder_words.verdict(steps) == "No rung clearly costs the most."
    assert ladder_words.rows(steps)[-1][-1] == "-1.08 ms"


@pytest.mark.parametrize("lone", range(3))
def test_the_ladder_names_no_rung_when_one_has_no_interval(lone):
    rates = {"read": 1000, "decode": 100, "delivery": 90}
    steps = [case(*each, None if i == lone else 0.01) for i, each in enumerate(rates.items())]
    assert ladder_words.verdict(steps).startswith("Too few trials")
    assert ladder_words.rows(steps)[lone][-1].startswith("maybe ")


def test_a_rate_that_is_not_steady_is_marked_wherever_it_stands():
    assert leading(with_results(stored("demo"), warnings=UNSTEADY))[0][0].endswith("(not steady)")
    steps = [case("read", 1000, warnings=UNSTEADY), case("delivery", 100)]
    assert ladder_words.rows(steps)[0][2] == "not steady"
    assert b"| not steady |" in render(
        with_results(stored("cluster"), warnings=UNSTEADY), "markdown"
    )


def test_a_figure_that_was_not_measured_is_not_shown_as_zero():
    nulls = dict.fromkeys(("step_seconds", "warmup_seconds", "peak_memory_bytes"))
    text = render(with_results(stored("watch"), **nulls), "markdown").decode()
    assert " 0 ns" not in text
    assert " 0 B" not in text
    run = stored("trace")
    top = [replace(each, count=None) for each in run.trace.top]
    assert b"| 0 |" not in render(replace(run, trace=replace(run.trace, top=top)), "markdown")


def test_a_warning_that_hundreds_of_cases_share_names_a_few():
    results = [case(f"n={n}", 1, settings={"n": n}, warnings=UNSTEADY) for n in range(300)]
    (warning,) = run_words.warnings(replace(stored("measure"), results=results, dataset=None))
    assert warning.endswith("n=8; and 291 more.")


def test_no_mode_is_recommended_when_every_graph_may_have_lost_its_work():
    facts = {"constant_graph": True}
    results = [case(f"f mode={m}", 1, settings={"mode": m}, facts=facts) for m in ("a", "b")]
    assert "none is recommended" in micro_words.conclusion(results)[0]


def test_the_page_says_when_a_returned_function_was_timed():
    run = with_results(stored("micro"), facts={"set_up": True})
    for format_name in ("text", "markdown"):
        assert b"returns a function" in render(run, format_name)


@pytest.mark.parametrize("name", ["limits", "micro", "cores", "transfer"])
def test_a_run_draws_after_any_of_its_first_cases(name):
    run = stored(name)
    for count in range(1, 6):
        cut = replace(run, results=run.results[:count], interrupted=True)
        assert b"Interrupted" in render(cut, "text")
        assert b"Interrupted" in render(cut, "markdown")


def test_a_saved_text_report_does_not_depend_on_the_terminal(monkeypatch):
    expected = render(stored("limits"), "text")
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "40"}.items():
        monkeypatch.setenv(name, value)
    assert render(stored("limits"), "text") == expected


def test_a_headline_holds_no_code_and_no_dangling_word():
    verdict = outline_of(stored("cores")).verdict
    assert verdict.headline.endswith(".")
    assert verdict.more[0].is_code


def test_a_transfers_headline_says_when_its_rate_is_rough():
    run = stored("transfer")
    assert "roughly" in outline_of(run).verdict.headline
    narrow = with_results(run, rate=Estimate(1e9, 0.98e9, 1.02e9))
    assert "roughly" not in outline_of(narrow).verdict.headline


def test_only_a_chart_with_whiskers_explains_them():
    assert "Whiskers" in stored("measure")._repr_html_()
    assert "Whiskers" not in stored("limits")._repr_html_()


def test_a_comparison_draws_without_its_design_or_its_results():
    run = stored("compare")
    bare = replace(run, results=None, comparisons=[replace(run.comparisons[0], design=None)])
    assert b"pairs of trials." in render(bare, "text")
