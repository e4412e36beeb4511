"""Measured gains, their part in the ranking, and the second cause, on a fake clock."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest

from feedrate.agent.case import Case
from feedrate.agent.errors import DataError
from feedrate.agent.loaders import pipeline
from feedrate.agent.record_check.digest_task import DigestTask
from feedrate.agent.trial.sources import LiveSource
from feedrate.diagnosis.baseline import Baseline
from feedrate.diagnosis.investigation import Investigation
from feedrate.diagnosis.trials import Question
from feedrate.model.diagnosis import Diagnosis, Finding
from feedrate.model.result import Estimate
from feedrate.model.run import Run
from feedrate.report.views import proving
from feedrate.runners.inline import InlineRunner
from feedrate.timing.observer import Observer
from tests.diagnosis.made_up import BATCH, MACHINE, profile, stage, tunable
from tests.timing.fakes import FakeTime


def diagnose(
    parse=8e-3, wait=1e-3, step_seconds=None, gil=1.0, is_seen_truly=True, more=(), on_start=None
):
    """Each record is parsed and waited for, in four processes. Either can be taken out."""
    time = FakeTime()

    def make(no_parse=False, no_wait=False):
        for start in range(0, 400, BATCH):
            seconds = parse * (not (no_parse and is_seen_truly)) + wait * (not no_wait) + 1e-4
            time.sleep(max(BATCH * seconds - (step_seconds or 0.0), 0.0))
            yield np.arange(start, start + BATCH)

    def profiled(settings):
        place = {"runs_in": "processes", "parallelism": 4}
        parsing = stage("parse", cpu=4 * parse, gil=gil, **place, **dict(more))
        waiting = replace(stage("get", blocked=4 * wait, **place), where="a.py:9")
        tunables = [
            tunable("replay", "no_parse", False, to=True, stages=("parse",)),
            tunable("replay", "no_wait", False, to=True, stages=("get",)),
        ]
        stages = [waiting] if settings.get("no_parse") else [parsing, waiting]
        return profile(*stages, tunables=tunables, workers=4)

    class Runner(InlineRunner):
        @contextlib.contextmanager
        def start(self, case, allowance_seconds):
            if on_start:
                on_start(case)
            with super().start(case, allowance_seconds) as trial:
                if case.task and not isinstance(case.task, DigestTask):
                    trial.answer = lambda: profiled(case.settings)
                yield trial

    runner = Runner(lambda case: pipeline.build(make, {}, case), time.clock)
    case = Case("x", LiveSource(None), step_seconds=step_seconds)
    investigation = Investigation(
        case, Question(budget_seconds=55.0, machine=MACHINE), runner, Observer()
    )
    began = time.seconds
    investigation.run()
    assert time.seconds - began <= 55
    return investigation.diagnosis()


def test_a_gain_is_measured_and_the_cause_behind_it_is_found():
    first, second = diagnose().findings
    assert (first.cause, first.proof, first.behind) == ("slow-code", None, None)
    assert first.what_if.low < 9.1 / 1.1 < first.what_if.high
    assert first.what_if.value == pytest.approx(9.1 / 1.1, rel=0.02)
    assert (second.cause, second.where, second.behind) == ("blocking-io", "a.py:9", "slow-code")
    assert second.what_if.value == pytest.approx(11, rel=0.02)


def test_slow_items_get_the_pairs_that_an_interval_needs():
    first = diagnose(parse=0.06, wait=2e-3).findings[0]
    assert first.what_if.low < 62.1 / 2.1 < first.what_if.high


def test_a_gain_ends_at_the_steps_ceiling_and_a_fed_step_has_no_second_cause():
    (finding,) = diagnose(step_seconds=0.03).findings
    assert finding.what_if.value == pytest.approx(0.091 / 0.03, rel=0.02)
    assert finding.what_if.high <= 1.01 * 0.091 / 0.03


def test_a_cause_whose_removal_gains_nothing_gives_way():
    found = diagnose(wait=4e-3, is_seen_truly=False).findings
    assert [each.cause for each in found] == ["blocking-io"]
    assert found[0].what_if.value == pytest.approx(12.1 / 8.1, rel=0.02)


@pytest.mark.parametrize("stage_name", ["first trial", "pairs", "second profile"])
def test_a_copy_that_is_refused_costs_a_note_and_not_the_diagnosis(stage_name):
    timed = []

    def refuse(case):
        if not case.settings.get("no_parse"):
            return
        timed.extend([case] * (not case.task))
        is_due = {"first trial": True, "pairs": len(timed) > 1, "second profile": case.task}
        if is_due[stage_name]:
            raise DataError("no record passes")

    found = diagnose(on_start=refuse)
    assert found.findings[0].cause == "slow-code"
    assert bool(found.findings[0].what_if) == (stage_name == "second profile")
    (note,) = (each for each in found.notes if "no record passes" in each)
    assert note.startswith("No second cause" if stage_name == "second profile" else "A gain")


def test_a_step_that_later_trials_show_to_be_fed_has_no_finding_of_speed(monkeypatch):
    first, later = Baseline.result, Baseline.add_trials

    def add_trials(self):
        later(self)
        monkeypatch.setattr(Baseline, "result", lambda own: replace(first(own), stall_share=0.01))

    def refuse(case):
        if case.settings:
            raise DataError("no copy")

    monkeypatch.setattr(Baseline, "add_trials", add_trials)
    found = diagnose(step_seconds=0.03, on_start=refuse)
    assert (found.verdict, found.findings) == ("not-input-bound", [])


def test_a_symptom_stays_below_its_cause():
    faults = {"system_seconds": 0.03, "page_faults_per_record": 4000.0}
    causes = [each.cause for each in diagnose(more=faults).findings]
    assert causes[0] == "slow-code"


def test_efficient_work_is_named_where_the_step_waits_for_it_and_only_there():
    assert diagnose(parse=4e-4, wait=1e-5, gil=0.05).findings == []
    (finding,) = diagnose(parse=4e-4, wait=1e-5, gil=0.05, step_seconds=0.002).findings
    assert (finding.cause, finding.where) == ("slow-code", "a.py:7")
    assert finding.what_if.value == pytest.approx(0.0051 / 0.002, rel=0.05)


@pytest.mark.parametrize(
    ("words", "where", "commands"),
    [
        (
            "data.py:make --step-time 20ms --budget 9s",
            "data.py:3",
            "cp data.py data_before.py; "
            "feedrate compare data_before.py:make data.py:make --step-time 20ms",
        ),
        (
            "data.py:make",
            "lib/audio.py:3",
            "mkdir ../before && git ls-files | tar -cT - | tar -xC ../before; "
            "feedrate compare ../before/data.py:make data.py:make",
        ),
        (
            "--stop -- python train.py --lr 1",
            "train.py:3",
            "cp train.py train_before.py; feedrate compare --commands "
            "'python train_before.py --lr 1' 'python train.py --lr 1'",
        ),
    ],
)
def test_the_command_that_proves_an_edit_is_given(words, where, commands):
    finding = Finding(cause="c", evidence="", fix="", where=where, what_if=Estimate(2, 1.5, 3))
    run = Run(
        command=["feedrate", "diagnose", *words.split()],
        started="",
        machine=MACHINE,
        diagnosis=Diagnosis(verdict="input-bound", stall_share=0.5, findings=[finding]),
    )
    assert "; ".join(proving.steps(run)[1].lines) == commands
