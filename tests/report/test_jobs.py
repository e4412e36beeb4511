"""What a report says of a job: its wall clock, and the blocks behind its verdict and proofs."""

from dataclasses import replace

import pytest

from feedrate.api.report import render
from feedrate.model.diagnosis import Block, TimePart
from feedrate.report.kinds import document_of
from tests.report.stored import JOBS, stored


def with_diagnosis(run, **changes):
    return replace(run, diagnosis=replace(run.diagnosis, **changes))


def chart_of(run, words):
    return next(each for each in document_of(run).charts() if words in each.title)


def screen(run):
    return render(run, "text").decode().splitlines()[:24]


def test_a_proof_shows_each_pair_in_the_order_in_which_it_ran():
    run = stored("diagnosed-job")
    fix = run.comparisons[0].candidate
    timed = [
        (1, "ceiling", "free", 0.01),
        (1, "own", "loader", 0.05),
        (2, "own", "loader", 0.04),
        (2, "candidate", fix, 0.02),
        (3, "ceiling", "free", 0.015),
        (3, "candidate", fix, 0.025),
        (3, "own", "loader", 0.06),
    ]
    blocks = [
        Block(round=number, kind=kind, name=name, steps=8, seconds=seconds, wait_seconds=0.0)
        for number, kind, name, seconds in timed
    ]
    run = with_diagnosis(run, blocks=blocks)
    assert [(bar.label, bar.text) for bar in chart_of(run, "proof").bars] == [
        ("pair 1: own loader", "40.0 ms"),
        (f"pair 1: {fix}", "20.0 ms, 2.00x as fast"),
        (f"pair 2: {fix}", "25.0 ms, 2.40x as fast"),
        ("pair 2: own loader", "60.0 ms"),
    ]
    assert [bar.text for bar in chart_of(run, "verdict").bars] == [
        "10.0 ms, 5.00x as fast",
        "50.0 ms",
        "15.0 ms, 4.00x as fast",
        "60.0 ms",
    ]
    assert b"| 2 | 60.0 ms | 25.0 ms | 2.40x |" in render(run, "markdown")


def test_blocks_that_proved_nothing_are_not_called_a_proof():
    run = with_diagnosis(stored("diagnosed-job"), findings=[])
    titles = [each.title for each in document_of(run).charts()]
    assert f"Blocks of steps with {run.comparisons[0].candidate}, unproven" in titles
    assert not any("proof" in each for each in titles)


def test_pairs_beyond_a_charts_room_are_in_a_table():
    run = stored("diagnosed-job")
    first = [each for each in run.diagnosis.blocks if each.round == 1]
    blocks = [replace(each, round=number) for number in range(1, 14) for each in first]
    assert "own loader&lt;/th" not in run._repr_html_()
    assert "&gt;13&lt;/td" in with_diagnosis(run, blocks=blocks)._repr_html_()


def test_a_job_that_was_saved_without_blocks_draws_without_them():
    page = with_diagnosis(stored("diagnosed-job"), blocks=None)._repr_html_()
    assert "Wall clock" in page
    assert "Blocks of steps" not in page


def test_start_up_has_no_share_and_many_loaders_fit_a_screen():
    parts = [TimePart(kind="start-up", seconds=50.0), TimePart(kind="steps", seconds=79.0)]
    parts += [TimePart(kind="waits", seconds=n, loader=f"L{n}") for n in range(1, 7)]
    text = " ".join(
        " ".join(screen(with_diagnosis(stored("watched-job"), wall_clock=parts))).split()
    )
    assert "wall clock 100 s: steps 79%, waits 21% lost 6.0% to L6," in text
    assert "3.0% to L3, and less to 2 more not counted start-up 50.0 s" in text


@pytest.mark.parametrize("name", JOBS)
def test_the_first_screen_has_the_verdict_the_cause_and_what_to_change(name):
    lines = screen(stored(name))
    assert lines[0].startswith("Input-bound: training loses")
    assert any("[blocking-io]" in line for line in lines)
    assert any("--workers" in line for line in lines)


def test_a_long_fix_does_not_push_its_proof_off_the_first_screen():
    run = stored("diagnosed-job")
    finding = run.diagnosis.findings[0]
    edit = replace(finding.edits[0], code="\n".join(f"line {n}" for n in range(20)))
    run = with_diagnosis(run, findings=[replace(finding, edits=[edit])])
    assert any("Proof:" in line for line in screen(run))
    assert b"line 19" in render(run, "text")
