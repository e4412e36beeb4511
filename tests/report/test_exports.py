import csv
import io
import re
import subprocess
import sys
from dataclasses import replace
from statistics import geometric_mean

import pytest
from markdown_it import MarkdownIt
from plotly.offline import get_plotlyjs

from feedrate.api.report import render
from feedrate.model import figures
from feedrate.model.result import Caveat, Result
from feedrate.model.rows import labels_of
from tests.report.stored import HOSTILE, NAMES, hostile, stored

RATED = [name for name in NAMES if stored(name).results]
FIGURE = re.compile(r"\d[\d,.]*(?:%|x\b| [mun]?s\b| [kMG]B\b(?!/))")
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def words(text):
    return " ".join(text.split())


def markdown_tokens(run):
    blocks = MARKDOWN.parse(render(run, "markdown").decode())
    return [*blocks, *(child for block in blocks for child in block.children or ())]


def with_first_result(run, **changes):
    return replace(run, results=[replace(run.results[0], **changes), *run.results[1:]])


def test_the_terminal_and_markdown_lead_with_one_verdict_and_give_the_same_figures(run):
    terminal, markdown = (render(run, name).decode() for name in ("text", "markdown"))
    headline = next(each.content for each in markdown_tokens(run) if each.type == "text")
    assert words(terminal).startswith(headline.partition(" from ")[0])
    # A transfer's digest gives an interval by its longer side.
    shown = set(FIGURE.findall(re.sub(r"±\d+%", "", terminal)))
    assert shown
    assert shown <= set(FIGURE.findall(markdown))


def test_markdown_begins_with_the_verdict_and_the_proven_fix():
    run = stored("demo")
    text = render(run, "markdown").decode()
    finding = next(each for each in run.diagnosis.findings if each.proof)
    assert text.startswith("### Input-bound")
    assert text.index(finding.fix) < text.index("#### Stages")
    assert f"{figures.count(finding.proof.speedup.value)}x faster" in text


def test_users_text_adds_no_markup_to_markdown(run):
    def markup(tokens):
        kinds = ("html_inline", "html_block", "link_open", "image", "strong_open", "heading_open")
        return {kind: sum(token.type == kind for token in tokens) for kind in (*kinds, "td_open")}

    tokens = markdown_tokens(hostile(run))
    assert markup(tokens) == markup(markdown_tokens(run))
    assert any(figures.line(HOSTILE) in each.content for each in tokens if each.type == "text")


@pytest.mark.parametrize("name", ["- item", "1. item", "_a_ b_c", "~~gone~~", "a\\|b", "&amp;"])
def test_a_name_reads_the_same_in_markdown(name):
    run = with_first_result(stored("measure"), warnings=[Caveat("x", name)])
    texts = [each.content.strip() for each in markdown_tokens(run) if each.type == "text"]
    assert name in texts


def test_markdown_mentions_nobody_and_links_nowhere():
    run = with_first_result(stored("measure"), name="@someone #12 https://a.test www.a.test")
    assert not re.search(r"@\w|#\d|https://|www\.", render(run, "markdown").decode())


@pytest.mark.parametrize("format_name", ["text", "markdown", "csv", "html"])
def test_no_output_holds_an_escape_code(hostile_run, format_name):
    # An older plotly.js has one of its own.
    text = render(hostile_run, format_name).decode().replace(get_plotlyjs(), "")
    assert "\x1b[31m" not in text
    assert "\\x1b" in text


def test_no_csv_cell_is_a_formula(hostile_run):
    rows = list(csv.reader(io.StringIO(render(hostile_run, "csv").decode())))
    assert len(rows) == len(hostile_run.rows()) + 1
    assert any(cell.startswith("'=") for row in rows for cell in row)
    assert not any(cell.startswith("=") for row in rows for cell in row)


@pytest.mark.parametrize("start", ["+", "-", "@", " =", "\t=", "\r="])
def test_every_start_of_a_formula_is_disarmed(start):
    run = with_first_result(stored("measure"), name=f"{start}1", settings={"shift": -1})
    (row,) = csv.DictReader(io.StringIO(render(run, "csv").decode()))
    assert row["name"][0] in "'\\"
    assert row["settings_shift"] == "-1"


def test_a_spreadsheet_that_splits_at_semicolons_finds_no_formula():
    run = with_first_result(stored("measure"), settings={"a": 'x;=1+1;"@y; -2;z'})
    rows = csv.reader(io.StringIO(render(run, "csv").decode()), delimiter=";")
    cells = [cell.lstrip() for row in rows for cell in row]
    assert "'=1+1" in cells
    assert not any(cell.startswith(("=", "@", "-")) for cell in cells)


def test_pandas_finds_the_same_figures_in_the_rows_and_the_csv(run):
    pandas = pytest.importorskip("pandas")
    frame, read = pandas.DataFrame(run.rows()), pandas.read_csv(io.BytesIO(render(run, "csv")))
    assert list(frame.columns) == list(read.columns)
    for column in frame.select_dtypes("number"):
        assert read[column].tolist() == pytest.approx(frame[column].tolist(), nan_ok=True)


def test_a_row_has_the_rate_its_interval_and_the_settings():
    run = stored("limits")
    for row, result in zip(run.rows(), run.results, strict=True):
        assert (row["rate"], row["rate_low"]) == (result.rate.value, result.rate.low)
        assert row["settings_workers"] == result.settings.get("workers")
        assert row["trials"] == len(result.trials)


def test_the_candidates_row_has_the_speedup():
    run = stored("compare")
    assert [row["speedup"] for row in run.rows()] == [None, run.comparisons[0].speedup.value]


def test_a_failed_case_has_a_null_rate_and_its_traceback():
    changes = {"status": "failed", "reason": "Traceback\nKeyError: 7", "rate": None, "trials": []}
    run = with_first_result(stored("measure"), **changes)
    assert run.rows()[0]["rate"] is None
    for format_name in ("text", "markdown", "html"):
        assert b"Traceback\nKeyError: 7" in render(run, format_name)


@pytest.mark.parametrize("status", ["failed", "skipped", None])
@pytest.mark.parametrize("name", ["measure", "limits", "micro", "cores", "transfer"])
def test_a_run_that_ended_before_any_rate_still_draws(name, status):
    run = stored(name)
    results = [
        Result(name=each.name, settings=each.settings, status=status, reason="No luck.")
        for each in run.results
        if status
    ]
    for format_name in ("text", "markdown", "html"):
        drawn = render(replace(run, results=results, interrupted=True), format_name)
        assert b"Interrupted" in drawn
        assert (b"No luck." in drawn) == bool(status)


def test_namesakes_get_labels_of_their_own():
    one = replace(stored("measure").results[0], name="a", settings={"n": 1, "m": 0})
    two = replace(one, settings={"n": 2, "m": 0})
    assert labels_of([one, two, two, replace(one, name="b")]) == [
        "a n=1",
        "a n=2",
        "a n=2 (2)",
        "b",
    ]


@pytest.mark.parametrize("change", [lambda run: run, hostile], ids=["plain", "hostile"])
@pytest.mark.parametrize("name", RATED)
def test_pyperf_reads_the_seconds_for_a_unit(name, change):
    pyperf = pytest.importorskip("pyperf")
    run = change(stored(name))
    suite = pyperf.BenchmarkSuite.loads(render(run, "pyperf").decode())
    rates = [result.rate.value for result in run.results if result.rate]
    assert len(set(suite.get_benchmark_names())) == len(rates)
    for benchmark, rate in zip(suite, rates, strict=True):
        assert benchmark.get_unit() == "second"
        assert 1 / geometric_mean(benchmark.get_values()) == pytest.approx(rate, rel=0.01)


def test_pyperf_is_told_of_a_cases_warnings():
    pyperf = pytest.importorskip("pyperf")
    run = with_first_result(stored("measure"), warnings=[Caveat("not-steady", "It slowed.")])
    (benchmark,) = pyperf.BenchmarkSuite.loads(render(run, "pyperf").decode())
    assert benchmark.get_metadata()["feedrate_warnings"] == "not-steady"


def test_pyperf_compares_two_exports(tmp_path):
    pytest.importorskip("pyperf")
    run = stored("measure")
    doubled = [replace(trial, rate=2 * trial.rate) for trial in run.results[0].trials]
    (tmp_path / "a.json").write_bytes(render(run, "pyperf"))
    (tmp_path / "b.json").write_bytes(render(with_first_result(run, trials=doubled), "pyperf"))
    command = [sys.executable, "-m", "pyperf", "compare_to", "a.json", "b.json"]
    assert "2.00x faster" in subprocess.check_output(command, cwd=tmp_path, text=True, timeout=100)
