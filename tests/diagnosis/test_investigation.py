"""The search and its proof on a fake clock: real trials and digests, and a made-up profile."""

import contextlib
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from feedrate.agent.case import Case, TrainingStep
from feedrate.agent.loaders import pipeline
from feedrate.agent.record_check.digest_task import DigestTask
from feedrate.agent.trial import training_step
from feedrate.agent.trial.sources import LiveSource
from feedrate.diagnosis.investigation import Investigation
from feedrate.diagnosis.search import Search
from feedrate.diagnosis.trials import Question
from feedrate.runners.inline import InlineRunner
from feedrate.runners.runner import TrialFailedError
from feedrate.timing.observer import Observer
from tests.diagnosis.made_up import BATCH, MACHINE, profile, stage, tunable
from tests.timing.fakes import FakeTime

WAITING = profile(
    stage(blocked=2e-3, cpu=1e-5), tunables=[tunable("waiting-threads", "threads", 1)]
)


class Profiled:
    def __init__(self, runner, found):
        self.runner, self.found = runner, found

    @contextlib.contextmanager
    def start(self, case, allowance_seconds):
        with self.runner.start(case, allowance_seconds) as trial:
            if case.task and not isinstance(case.task, DigestTask):
                trial.answer = self.answer
            yield trial

    def answer(self):
        if self.found is None:
            error = "AttributeError: no _inputs"
            raise TrialFailedError(f"Traceback:\n{error}", summary=error)
        return self.found


def loader(time, useful=8, spoil=lambda threads, batch: batch):
    """Reads take 2 ms a record, and only so many can be in flight."""

    def make(threads=1):
        for start in range(0, 400, BATCH):
            time.sleep(BATCH * 2e-3 / min(threads, useful))
            yield spoil(threads, np.arange(start, start + BATCH))

    return make


def investigate(time, make, found=WAITING, observer=None, step=None, question=None, **case):
    def build(case):
        workload = pipeline.build(make, {}, case)
        return training_step.with_step(workload, step, case.step.replay) if case.step else workload

    case = Case("x", LiveSource(None), step=step and TrainingStep(LiveSource(None)), **case)
    investigation = Investigation(
        case,
        Question(budget_seconds=55.0, machine=MACHINE, **(question or {})),
        Profiled(InlineRunner(build, time.clock), found),
        observer or Observer(),
    )
    with contextlib.suppress(KeyboardInterrupt):
        investigation.run()
    return investigation


@pytest.fixture
def time():
    return FakeTime()


def test_the_cheaper_of_two_equal_fixes_is_proven_within_the_budget(time):
    began = time.seconds
    diagnosis = investigate(time, loader(time, useful=16)).diagnosis()
    (finding,) = diagnosis.findings
    assert (finding.cause, finding.settings) == ("blocking-io", {"threads": 16})
    assert finding.proof.speedup.low < 16 < finding.proof.speedup.high
    assert (finding.proof.data, finding.proof.checked) == ("identical", "two epochs of 400 records")
    assert [(each.settings, each.outcome) for each in diagnosis.tried] == [
        ({"threads": 32}, "no-gain")
    ]
    assert diagnosis.verdict == "unknown"
    assert time.seconds - began <= 55


def test_a_first_value_that_is_more_than_helps_is_brought_down(time):
    (finding,) = investigate(time, loader(time, useful=4)).diagnosis().findings
    assert finding.settings == {"threads": 4}


def test_a_value_that_fails_gives_way_to_a_smaller_one(time):
    make = loader(time, 64, lambda threads, batch: batch if threads <= 4 else 1 / 0)
    diagnosis = investigate(time, make).diagnosis()
    assert diagnosis.findings[0].settings == {"threads": 4}
    assert "ZeroDivisionError" in diagnosis.tried[0].reason


def test_a_fix_that_fails_in_its_proof_is_not_handed_over(time):
    class Breaking(Observer):
        broken = False

        def phase(self, doing):
            self.broken = doing.startswith("proving")

    observer = Breaking()
    make = loader(time, spoil=lambda threads, b: 1 / 0 if observer.broken and threads > 1 else b)
    diagnosis = investigate(time, make, observer=observer).diagnosis()
    assert [each.settings for each in diagnosis.findings] == [None]
    assert diagnosis.tried[-1].outcome == "failed"


def test_a_worker_for_overlap_does_not_keep_more_from_being_tried(time):
    def make(workers=0):
        for start in range(0, 400, BATCH):
            # With workers, the 20 ms step hides as much of the 28 ms of loading.
            time.sleep(max(0.028 / workers - 0.02, 0) if workers else 0.028)
            yield np.arange(start, start + BATCH)

    found = profile(stage(blocked=2.8e-3), tunables=[tunable("processes", "workers", 0)])
    first = investigate(time, make, found, step_seconds=0.02).diagnosis().findings[0]
    assert (first.cause, first.settings) == ("no-overlap", {"workers": 2})
    assert first.fix == "f(..., processes=2)"


def test_a_fix_whose_first_trial_met_a_slow_moment_gets_another(time):
    class Moody(Observer):
        trying, trials = False, 0

        def phase(self, doing):
            self.trying = doing.startswith("trying")

    machine = Moody()

    class Loader:
        def __init__(self, threads=1):
            machine.trials += machine.trying
            self.speed = 1.0 if threads == 1 or machine.trials == 1 else 1.6

        def __iter__(self):
            for start in range(0, 400, BATCH):
                time.sleep(BATCH * 2e-3 / self.speed)
                yield np.arange(start, start + BATCH)

    (finding,) = investigate(time, Loader, observer=machine).diagnosis().findings
    assert finding.proof.speedup.value == pytest.approx(1.6, rel=0.02)


@pytest.mark.parametrize(("lucky_trials", "kept"), [(2, 2), (100, 4)])
def test_a_small_addition_to_a_fix_is_kept_only_if_its_gain_lasts(time, lucky_trials, kept):
    trials = Counter()

    class Loader:
        def __init__(self, workers=0):
            trials[workers] += 1
            is_lucky = workers > 2 and trials[workers] <= lucky_trials
            self.wait_seconds = (0.001 if is_lucky else 0.002) if workers > 1 else 0.028

        def __iter__(self):
            for start in range(0, 400, BATCH):
                time.sleep(self.wait_seconds)
                yield np.arange(start, start + BATCH)

    found = profile(stage(blocked=2.8e-3), tunables=[tunable("processes", "workers", 0)])
    findings = investigate(time, Loader, found, step_seconds=0.02).diagnosis().findings
    assert trials[4] >= 2
    assert next(each.settings for each in findings if each.proof) == {"workers": kept}


def test_a_fed_step_gets_no_tuning(time):
    diagnosis = investigate(time, loader(time), step_seconds=0.5).diagnosis()
    assert diagnosis.verdict == "not-input-bound"
    assert diagnosis.stall_share == pytest.approx(0.02 / 0.52, abs=0.002)
    assert (diagnosis.findings, diagnosis.tried) == ([], [])
    assert [each.name for each in diagnosis.stages] == ["fetch"]


def test_a_fix_that_does_not_help_is_listed_and_the_finding_stays_unproven(time):
    diagnosis = investigate(time, loader(time, useful=1)).diagnosis()
    (finding,) = diagnosis.findings
    assert (finding.proof, finding.settings) == (None, None)
    assert [each.outcome for each in diagnosis.tried] == ["no-gain"]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda batch: batch[1:], "lost"),
        (lambda batch: batch // 2, "more than once"),
        (lambda batch: batch + 1000, "values change"),
        (lambda batch: batch.astype(np.int32), "values change"),
    ],
)
def test_a_faster_change_that_harms_the_records_is_never_recommended(time, spoil, reason):
    make = loader(time, spoil=lambda threads, batch: spoil(batch) if threads > 1 else batch)
    diagnosis = investigate(time, make).diagnosis()
    assert all(each.settings is None for each in diagnosis.findings)
    tried = diagnosis.tried[-1]
    assert tried.outcome == "changed-data"
    assert reason in tried.reason


def test_a_value_that_harms_the_records_gives_way_to_the_one_below(time):
    make = loader(time, 64, lambda threads, batch: batch + (threads > 32))
    (finding,) = investigate(time, make).diagnosis().findings
    assert finding.settings == {"threads": 32}


def test_a_change_of_order_says_so(time):
    make = loader(time, spoil=lambda threads, batch: batch[::-1] if threads > 1 else batch)
    assert investigate(time, make).diagnosis().findings[0].proof.data == "reordered"


def test_parts_that_are_random_anyway_may_differ(time):
    random = np.random.default_rng(0)
    make = loader(time, spoil=lambda _, batch: (batch, random.random(BATCH)))
    assert investigate(time, make).diagnosis().findings[0].proof.data == "other-randomness"


def test_a_faster_change_whose_records_cannot_be_compared_is_unproven_with_the_reason(time):
    random = np.random.default_rng(0)
    diagnosis = investigate(time, loader(time, spoil=lambda *_: random.random(BATCH))).diagnosis()
    assert [(each.proof, each.settings) for each in diagnosis.findings] == [(None, None)]
    assert diagnosis.tried[-1].outcome == "unconfirmed"
    assert "not checked: its records are random" in diagnosis.tried[-1].reason


def test_a_fix_that_needs_more_memory_than_allowed_is_not_tried(time):
    found = profile(stage(blocked=2e-3), tunables=[tunable("processes", "threads", 0)])
    diagnosis = investigate(
        time, loader(time), found, question={"most_memory_bytes": 100}
    ).diagnosis()
    assert {each.outcome for each in diagnosis.tried} == {"too-much-memory"}


def test_more_workers_are_not_tried_than_shared_memory_has_room_for(time, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(total=64e6))
    tunables = [tunable("processes", "threads", 0)]
    found = profile(stage(blocked=2e-3), tunables=tunables, item_bytes=5e6)
    diagnosis = investigate(time, loader(time), found).diagnosis()
    assert diagnosis.findings[0].settings == {"threads": 4}
    assert diagnosis.tried[0].reason == "its batches in flight would need 85.0 MB of /dev/shm"


def test_a_machine_that_slows_after_the_pairs_does_not_change_a_real_steps_verdict(time):
    class Slowing(Observer):
        factor = 1

        def phase(self, doing):
            self.factor = 1 if doing.startswith("measuring") else 2

    machine = Slowing()
    diagnosis = investigate(
        time, loader(time), observer=machine, step=lambda batch: time.sleep(0.5 * machine.factor)
    ).diagnosis()
    assert diagnosis.verdict == "not-input-bound"


def test_a_pipeline_that_cannot_be_opened_still_gets_its_verdict(time):
    diagnosis = investigate(time, loader(time), None, step_seconds=0.02).diagnosis()
    assert diagnosis.stall_share == pytest.approx(0.5, abs=0.01)
    assert "opaque" in diagnosis.notes[0]
    assert "_inputs" in diagnosis.notes[0]


def test_a_real_steps_stall_is_the_distance_from_its_ceiling(time):
    investigation = investigate(time, loader(time), step=lambda batch: time.sleep(0.03))
    diagnosis = investigation.diagnosis()
    assert diagnosis.step_seconds == pytest.approx(0.03, rel=0.01)
    assert diagnosis.stall_share == pytest.approx(0.4, abs=0.01)
    assert investigation.results()[0].stall_share == diagnosis.stall_share


def test_a_preset_is_scaled_to_the_batch_and_shared_among_the_accelerators(time):
    question = {"record_step_seconds": 0.008, "accelerators": 8}
    diagnosis = investigate(time, loader(time), question=question).diagnosis()
    assert diagnosis.step_seconds == pytest.approx(0.08)
    assert diagnosis.accelerators_fed == pytest.approx(4, rel=0.01)
    assert diagnosis.stall_share == pytest.approx(2 / 3, abs=0.01)


def test_ctrl_c_before_the_proof_keeps_the_verdict_and_claims_no_proof(time):
    class Impatient(Observer):
        def phase(self, doing):
            if doing.startswith("proving"):
                raise KeyboardInterrupt

    diagnosis = investigate(time, loader(time), observer=Impatient(), step_seconds=0.01).diagnosis()
    assert diagnosis.verdict == "input-bound"
    assert [each.proof for each in diagnosis.findings] == [None]


@pytest.mark.parametrize("has_time", [True, False])
def test_pinning_that_was_left_for_lack_of_time_is_said_to_be(time, monkeypatch, has_time):
    if not has_time:
        monkeypatch.setattr(Search, "_has_time", property(lambda self: not self.best.change))
    tunables = [*WAITING.tunables, tunable("pinning", "pin_memory", False, to=True)]
    found = replace(WAITING, tunables=tunables, item_bytes=1e7)
    make = loader(time, useful=2)
    diagnosis = investigate(
        time,
        lambda threads=1, pin_memory=False: make(threads),
        found,
        step=lambda _: time.sleep(0.002),
    ).diagnosis()
    assert any(each.settings.get("pin_memory") for each in diagnosis.tried) == has_time
    assert any("pin_memory=True was not tried" in each for each in diagnosis.notes) != has_time
