"""What a report says of a run, above all of one with gaps: what is known, and no more."""

from dataclasses import replace

import pytest

from feedrate.api.report import render
from feedrate.model.result import Caveat, Estimate, Result
from feedrate.model.run import Run
from feedrate.report.kinds import document_of
from tests.report.stored import stored

UNSTEADY = [Caveat("not-steady", "It kept slowing.")]


def case(name, rate, spread=0.01, **more):
    ends = (None, None) if spread is None else (rate * (1 - spread), rate * (1 + spread))
    more.setdefault("settings", {"rung": name})
    return Result(name=name, status="ok", rate=Estimate(rate, *ends), **more)


def with_results(run, **changes):
    return replace(run, results=[replace(each, **changes) for each in run.results])


def of_ladder(*ladder):
    """The remark on `--limits`, and its table's cells. The last case is the delivery."""
    *rungs, delivery = ladder
    results = [*rungs, replace(delivery, settings={})]
    document = document_of(Run(command=["feedrate", "measure"], results=results))
    return document.remarks[-1], document.tables[-1].grid


def test_the_limits_name_the_work_whose_cost_is_clear_of_the_others():
    remark, rows = of_ladder(case("read", 1000), case("decode", 100), case("delivery", 100))
    assert remark == "It costs most to decode: 90% of the time."
    assert [row[-1] for row in rows] == ["1.00 ms", "9.00 ms", "in the noise"]


def test_the_limits_name_no_work_when_the_costs_overlap():
    rates = {"read": 1000, "decode": 480, "delivery": 1000}
    remark, rows = of_ladder(*(case(*each, 0.2) for each in rates.items()))
    assert remark == "No kind of work clearly costs the most."
    assert rows[-1][-1] == "-1.08 ms"


@pytest.mark.parametrize("lone", range(3))
def test_the_limits_name_no_work_when_one_has_no_interval(lone):
    rates = {"read": 1000, "decode": 100, "delivery": 90}
    ladder = [case(*each, None if i == lone else 0.01) for i, each in enumerate(rates.items())]
    remark, rows = of_ladder(*ladder)
    assert remark.startswith("Too few trials")
    assert rows[lone][-1].startswith("maybe ")


def test_a_rate_that_is_not_steady_is_marked_wherever_it_stands():
    assert b"records/s (not steady)" in render(
        with_results(stored("demo"), warnings=UNSTEADY), "text"
    )
    _, rows = of_ladder(case("read", 1000, warnings=UNSTEADY), case("delivery", 100))
    assert rows[0][2] == "not steady"
    assert b"| not steady |" in render(
        with_results(stored("cluster"), warnings=UNSTEADY), "markdown"
    )


def test_a_sweep_without_a_clear_winner_still_names_its_highest():
    assert "best. The highest was workers=2, at 3,040" in document_of(stored("limits")).headline


def test_an_inspection_says_what_the_data_holds_and_what_takes_its_room():
    document = document_of(stored("inspect"))
    assert document.headline == "data: 600 records with 3 fields, as parquet."
    assert "The largest field is image, with >99.9% of the bytes." in document.remarks


def test_a_fix_has_its_place_beside_it():
    lines = render(stored("demo"), "text").decode().splitlines()
    assert lines[2].split() == ["stage", "share", "per", "record", "kind", "where"]
    assert next(line for line in lines if "Fix:" in line).endswith("=2))  (sample.py:27)")


def test_only_the_terminal_leaves_detail_out():
    run = stored("watch")
    (main,) = run.results
    ranks = [
        replace(main, name=f"rank {n}.", stall_share=n / 100, loop=replace(main.loop, main=False))
        for n in range(12)
    ]
    run = replace(run, results=[main, *ranks])
    terminal = render(run, "text").decode()
    assert [n for n in range(12) if f"rank {n}." not in terminal] == [0, 1, 2]
    assert "And 3 that wait less." in terminal
    for whole in (render(run, "markdown").decode(), run._repr_html_()):
        assert all(f"rank {n}." in whole for n in range(12))
        assert "that wait less" not in whole


@pytest.mark.parametrize(("why", "is_named"), [("too-few-items", False), ("untimed", True)])
def test_a_loader_without_figures_is_named_unless_it_was_only_looked_at(why, is_named):
    run = stored("watch")
    (main,) = run.results
    loop = replace(main.loop, main=False, unobserved=why)
    other = Result(name="other", settings={}, status="skipped", reason="unseen.", loop=loop)
    warnings = document_of(replace(run, results=[main, other])).warnings
    assert ("other was unseen." in warnings) == is_named


def test_restarts_are_said_to_be_part_of_the_waiting_only_where_they_were_counted():
    run = stored("watch")
    assert b"loses a further" in render(run, "markdown")
    loop = replace(run.results[0].loop, counts_restarts=True)
    assert b"part of the waiting" in render(with_results(run, loop=loop), "markdown")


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
    (warning,) = document_of(replace(stored("measure"), results=results)).warnings
    assert warning.endswith("n=8; and 291 more.")


def test_no_mode_is_recommended_when_every_graph_may_have_lost_its_work():
    facts = {"constant_graph": True}
    results = [case(f"f mode={m}", 1, settings={"mode": m}, facts=facts) for m in ("a", "b")]
    assert "none is recommended" in document_of(replace(stored("micro"), results=results)).headline


def test_built_in_cases_that_give_no_advice_still_have_a_verdict():
    results = [
        case(f"x {mode}: add", rate, settings={"framework": "x", "mode": mode, "op": "add"})
        for mode, rate in (("async", 1), ("function", 2))
    ]
    document = document_of(replace(stored("micro"), results=results))
    assert document.headline.startswith("x function: add is the fastest")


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
    document = document_of(stored("cores"))
    assert document.headline.endswith(".")
    assert document.conclusions[0].content.text == "threadpoolctl.threadpool_limits(1)"


def test_a_transfers_headline_says_when_its_rate_is_rough():
    run = stored("transfer")
    assert "roughly" in document_of(run).headline
    narrow = with_results(run, rate=Estimate(1e9, 0.98e9, 1.02e9))
    assert "roughly" not in document_of(narrow).headline


def test_only_a_chart_with_whiskers_explains_them():
    assert "Whiskers" in stored("measure")._repr_html_()
    assert "Whiskers" not in stored("limits")._repr_html_()


def test_a_comparison_draws_without_its_design_or_its_results():
    run = stored("compare")
    bare = replace(run, results=None, comparisons=[replace(run.comparisons[0], design=None)])
    assert b"pairs of trials." in render(bare, "text")
