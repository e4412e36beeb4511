"""One thing has one figure, in the terminal and on the page, in a sentence, a table and a chart."""

import html
import re
from dataclasses import replace

import pytest

from feedrate.api.report import render
from feedrate.diagnosis.findings import diagnose_unproven
from feedrate.model import figures
from feedrate.model.run import Run
from feedrate.report.charts import BarChart
from feedrate.report.document import Table
from feedrate.report.kinds import document_of
from tests.diagnosis.made_up import evidence, profile, stage
from tests.report.stored import JOBS, NAMES, stored

# The terminal folds these two into a form of their own, which has its own tests.
RUNS = [name for name in [*NAMES, *JOBS] if name not in ("transfer", "cores")]
# A lone case has a list of figures, and no table.
WITHOUT_ROWS = ("measure",)
FIGURE = re.compile(r"(?<![\w.:=])\d[\d,]*(?:\.\d+)?(?:%|x| (?:[mun]?s|[kMG]?B)\b)?")


def figures_in(text):
    return [each.rstrip(",") for each in FIGURE.findall(" ".join(text.split()))]


def number(figure):
    return float(re.match(r"[\d,.]+", figure)[0].replace(",", ""))


def bars_of(document):
    return [(c, bar) for c in document.charts() if isinstance(c, BarChart) for bar in c.bars]


def table_of(document, title):
    return next(each for each in document.tables if each.title == title)


@pytest.mark.parametrize("name", RUNS)
def test_each_figure_in_the_terminal_is_on_the_page(name):
    run = stored(name)
    page = html.unescape(run._repr_html_()).partition("<main>")[2]
    on_page = figures_in(html.unescape(re.sub(r"<[^>]+>", " ", page)))
    # A name that is cut off may end in the middle of a number.
    terminal = re.sub(r"\S+…", "", render(run, "text").decode())
    assert len(figures_in(terminal)) > 5
    assert set(figures_in(terminal)) - set(on_page) == set()


@pytest.mark.parametrize("name", [name for name in RUNS if name not in WITHOUT_ROWS])
def test_a_bar_has_the_figure_of_its_row(name):
    document = document_of(stored(name))
    rows = [row for each in document.tables if isinstance(each, Table) for row in each.rows]
    named = [
        (figures_in(bar.text)[0], figures_in(" ".join(cells)))
        for _, bar in bars_of(document)
        if (cells := [cell for row in rows if bar.label in row.cells[:2] for cell in row.cells])
    ]
    assert named
    assert [figure for figure, in_rows in named if figure not in in_rows] == []


@pytest.mark.parametrize("name", RUNS)
def test_a_bar_is_as_long_as_it_says(name):
    for chart, bar in bars_of(document_of(stored(name))):
        said, length = number(figures_in(bar.text)[0]), bar.extent.value
        # A short time has a smaller unit than its axis. A share is given to a point or better.
        is_a_share = chart.axis.endswith("(%)")
        near = pytest.approx(length, abs=0.5) if is_a_share else pytest.approx(length, rel=0.005)
        assert near in [said, said / 1e3, said / 1e6], bar
        assert not bar.parts or sum(part for _, part in bar.parts) == pytest.approx(length)


@pytest.mark.parametrize("name", JOBS)
def test_the_wall_clock_and_the_loaders_add_up_to_the_verdict(name):
    run = stored(name)
    document, lost = document_of(run), 100 * run.diagnosis.stall_share
    shares = {row.cells[0]: row.cells[2] for row in table_of(document, "Wall clock").rows}
    assert number(shares["waits"]) + number(shares["epoch restarts"]) == pytest.approx(lost, abs=1)
    loaders = [row.cells[-1] for row in table_of(document, "Time lost to each loader").rows]
    assert sum(map(number, loaders)) == pytest.approx(lost, abs=1)
    assert figures_in(document.headline) == [document.key_figures[1].value]


def test_a_note_on_another_loader_has_the_share_of_its_row():
    document = document_of(stored("diagnosed-job"))
    name, *_, share = table_of(document, "Time lost to each loader").rows[1].cells
    assert any(each.startswith(f"{name} loses {share} of") for each in document.warnings)


def test_the_gain_of_a_loop_is_told_from_that_of_its_job():
    run = stored("diagnosed-job")
    loop, job = run.comparisons[0].speedup, run.diagnosis.findings[0].proof.speedup
    chart = next(each for each in document_of(run).charts() if "proof" in each.title)
    assert f"these steps ran {figures.count(loop.value)}x" in chart.caption
    assert f"as a whole gains {figures.count(job.value)}x" in chart.caption


def queued(name, cpu):
    """On a busy machine, where half of a stage's time is the wait for a core."""
    return stage(name, "decode", cpu, core_wait_seconds=cpu)


def diagnosed(found):
    diagnosis = diagnose_unproven(evidence(found))
    return Run(command=["feedrate", "diagnose"], results=[], diagnosis=diagnosis)


@pytest.mark.parametrize(
    ("cause", "run"),
    [
        ("heavy-field", stored("diagnose")),
        (
            "heavy-field",
            diagnosed(
                profile(queued("all", 0.1), fields=[queued("image", 0.09), queued("id", 0.03)])
            ),
        ),
        ("slow-code", diagnosed(profile(replace(queued("all", 0.1), gil_share=1.0)))),
    ],
)
def test_a_finding_has_the_figures_of_its_stages_row(cause, run):
    document = document_of(run)
    finding = next(each for each in run.diagnosis.findings if each.cause == cause)
    card = next(each for each in document.findings if each.cause == cause)
    row = next(each for each in table_of(document, "Stages").rows if each.cells[0] == finding.stage)
    assert set(figures_in(f"{card.summary} {card.evidence}")) == set(row.cells[1:3])


def test_a_share_has_one_form_however_it_was_rounded():
    shares = [0.0, 0.0994, 0.09996, 0.1, 0.9, 0.90004, 0.918, 1.0]
    said = ["0%", "9.9%", "10%", "10%", "90%", "90%", "91.8%", "100%"]
    assert list(map(figures.share, shares)) == said
