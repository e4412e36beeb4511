"""`diagnose -- COMMAND` on simulated jobs, whose true losses and gains are known."""

import itertools
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest

from feedrate.agent.case import Case
from feedrate.agent.trial.sources import LiveSource
from feedrate.api import report
from feedrate.diagnosis import job_bench, job_investigation, script_diagnosis
from feedrate.diagnosis.job_investigation import Request
from feedrate.diagnosis.trials import Question
from feedrate.jobs import held_job
from feedrate.model import runfile
from feedrate.model.run import Run
from feedrate.report.formats import FORMATS
from feedrate.timing.observer import Observer
from tests.diagnosis.made_up import BATCH, MACHINE
from tests.diagnosis.simulated_job import Loader, SimulatedHold, SimulatedJob, epochs
from tests.timing.fakes import FakeTime


@dataclass
class Seen:
    job: SimulatedJob
    # Each while the job ran, with the seconds until then. And the final one.
    reports: list[tuple[float, Run]]
    run: Run

    @property
    def diagnosis(self):
        return self.run.diagnosis

    @property
    def proof(self):
        return next((each.proof for each in self.diagnosis.findings if each.proof), None)

    @property
    def notes(self):
        return " ".join(self.diagnosis.notes)


@pytest.fixture
def diagnose(monkeypatch):
    def run(passes, stops=True, adopts=False, budget=0.0, records=None, shown=replace, **options):
        time = FakeTime()
        clock = SimpleNamespace(perf_counter=time.now, monotonic=time.now)
        for module in (script_diagnosis, job_investigation, job_bench, held_job):
            monkeypatch.setattr(module, "time", clock)
        monkeypatch.setattr(script_diagnosis, "HeldJob", SimulatedHold)
        monkeypatch.setattr(held_job, "turn_away", lambda listener: None)
        monkeypatch.setattr(job_bench.random, "randrange", lambda _: options.get("seed", 0) % 2)
        request = Request(
            case=Case("", LiveSource(None), records_per_item=records),
            question=Question(budget_seconds=budget, machine=MACHINE),
            stops=stops,
            adopts=adopts,
            trace=None,
            observer=Observer(),
            command=["feedrate", "diagnose", "--", "python", "a.py"],
            started="2026-01-01T00:00:00Z",
        )
        job = SimulatedJob(time, passes, **options)
        found = script_diagnosis.DiagnosedJob(job, SimpleNamespace(close=tuple), request)
        reports = []
        found.follow(lambda run, _: reports.append((time.now() - job.began, shown(run))))
        while job.exit_code() is None:
            job.pause()
        return Seen(job, reports, found.run())

    return run


def loader(read_ms, step_ms, **more):
    return Loader(read_seconds=read_ms / 1000, step=lambda _: step_ms / 1000, **more)


def assert_true(seen, stall_share, gain, points=0.01, share=0.02):
    assert "itself failed" not in seen.notes
    assert seen.diagnosis.stall_share == pytest.approx(stall_share, abs=points)
    assert seen.proof.measured_in == "training"
    assert seen.proof.speedup.value == pytest.approx(gain, rel=share)


@pytest.mark.parametrize("seed", range(4))
def test_a_noisy_job_gets_its_loss_and_its_gain_within_a_minute(diagnose, seed):
    seen = diagnose(epochs(loader(40, 20)), noise=0.1, seed=seed)
    assert_true(seen, 2 / 3, 2.0, points=0.03, share=0.1)
    ((seconds, _),) = seen.reports
    assert seconds < 60
    assert seen.job.was_stopped
    assert seen.diagnosis.findings[0].settings == {"threads": 3}
    assert sum(part.seconds for part in seen.diagnosis.wall_clock) == pytest.approx(seconds, abs=1)


@pytest.mark.parametrize("seed", range(4))
def test_a_job_that_loses_under_3_percent_gets_no_proof(diagnose, seed):
    seen = diagnose(epochs(loader(1.2, 50)), noise=0.1, seed=seed)
    assert (seen.diagnosis.verdict, seen.proof) == ("not-input-bound", None)
    assert seen.reports[0][0] < 60


@pytest.mark.parametrize("items", [12, 40, 150])
def test_restarts_count_whether_a_block_is_an_epoch_or_lies_within_one(diagnose, items):
    seen = diagnose(epochs(loader(40, 20, items=items, restart_seconds=0.4)))
    whole = items * 0.06 + 0.4
    assert_true(seen, 1 - items * 0.02 / whole, whole / (items * 0.03 + 0.4))
    assert (seen.job.blocks[0].steps is None) == (items < 150)


def test_a_restart_counts_once_where_the_queue_stops_holding_an_epoch(diagnose):
    own = loader(40, 20, items=40, restart_seconds=0.4)

    def passes():
        for number in itertools.count():
            own.room_items = 2000 if number < 5 else 20
            yield own

    seen = diagnose(passes())
    assert {order.steps is None for order in seen.job.blocks} == {True, False}
    assert_true(seen, 2 / 2.8, 2.8 / 1.6)


@pytest.mark.parametrize(("sync_steps", "read_ms"), [(8, 26), (50, 26), (10, 12)])
def test_a_device_that_works_during_the_waits_is_no_loss(diagnose, sync_steps, read_ms):
    def cycle_ms(wait_ms):
        return sync_steps * max(wait_ms, 16) + min(wait_ms, 16)

    seen = diagnose(epochs(loader(read_ms, 16, sync_steps=sync_steps)))
    whole = cycle_ms(read_ms)
    assert seen.diagnosis.stall_share == pytest.approx(1 - cycle_ms(0) / whole, abs=0.01)
    assert all(order.steps % sync_steps == 0 for order in seen.job.blocks)
    if read_ms > 16:
        assert seen.proof.speedup.value == pytest.approx(whole / cycle_ms(read_ms / 4), 0.02)


def test_validation_and_checkpoints_dilute_the_loss_and_the_gain(diagnose):
    train, validation = loader(40, 20, items=100), loader(0, 10, items=100, evaluating=True)
    seen = diagnose(epochs(train, validation, 1.0), stops=False, steps=4000)
    assert_true(seen, 4 / 8, 8 / 5)
    assert len(seen.reports) == 1


def test_a_checkpoint_within_a_block_is_no_step_and_still_the_jobs_time(diagnose):
    own = Loader(read_seconds=0.04, step=lambda number: 0.02 + 3.0 * (number % 100 == 0))
    seen = diagnose(epochs(own), stops=False, steps=3000)
    assert_true(seen, 4 / 9, 9 / 6, points=0.02, share=0.03)


def test_a_slow_validation_that_first_comes_after_the_report_gets_another(diagnose):
    train, validation = loader(0.2, 20, items=1000), loader(80, 10, items=250, evaluating=True)
    seen = diagnose(epochs(train, validation), stops=False, steps=12_500)
    first, _ = (run.diagnosis for _, run in seen.reports)
    assert first.verdict == "not-input-bound"
    assert "No epoch has ended" in " ".join(first.notes)
    assert_true(seen, 20.2 / 42.7, 42.7 / (22.7 + 20 / 4))
    assert [each.loop.where for each in seen.run.results if each.loop] == ["a.py:2", "a.py:1"]


def name(validation, monkeypatch):
    def lacks_it(job):
        if validation.track:
            job._publish(validation, is_named=True)
        return not validation.track

    monkeypatch.setattr(SimulatedJob, "lacks_its_named_loader", property(lacks_it))


def test_a_named_validation_is_seen_to_its_end_before_its_loss_is_given(diagnose, monkeypatch):
    train = loader(0, 100, items=3000, trains=True)
    validation = loader(80, 20, items=3000, evaluating=True)
    name(validation, monkeypatch)
    seen = diagnose(epochs(train, validation))
    assert_true(seen, 240 / 600, 600 / 420, points=0.02)
    assert seen.job.was_stopped
    assert seen.job.steps < 6100


def test_a_named_loader_that_comes_late_is_the_one_that_is_examined(diagnose, monkeypatch):
    train, validation = loader(40, 20, items=1000), loader(30, 10, items=500, evaluating=True)
    name(validation, monkeypatch)
    seen = diagnose(epochs(train, validation))
    assert [each.loop.where for each in seen.run.results if each.loop] == ["a.py:2", "a.py:1"]
    assert seen.proof
    assert "add --loader" not in seen.notes


def test_a_costly_loader_that_was_not_looked_into_is_named(diagnose):
    train, validation = loader(40, 20, items=100), loader(30, 10, items=50, evaluating=True)
    seen = diagnose(epochs(train, validation), stops=False, steps=3000)
    assert_true(seen, 5.5 / 8, 8 / 5)
    assert "add --loader a.py:2" in seen.notes


@pytest.mark.parametrize("items", [300, 1000, 6000])
@pytest.mark.parametrize("is_the_same_loader", [False, True])
def test_a_statistics_pass_is_start_up_however_long_it_takes(diagnose, items, is_the_same_loader):
    statistics = loader(16, 0.05, items=items)
    train = statistics if is_the_same_loader else loader(1, 50, items=items)

    def passes():
        yield statistics
        train.read_seconds, train.step = 0.001, lambda _: 0.05
        yield from epochs(train)

    seen = diagnose(passes())
    assert seen.job.was_stopped
    assert seen.job.steps > items
    assert seen.diagnosis.stall_share == pytest.approx(1 / 51, abs=0.01)
    assert not seen.diagnosis.findings
    assert len(seen.reports) == 1 + (items == 6000)
    assert all("Nothing shows that" in str(run.diagnosis.notes) for _, run in seen.reports[:-1])


def test_a_long_loop_that_may_not_train_is_stopped_with_that_doubt(diagnose):
    seen = diagnose(epochs(loader(40, 0.5, items=1_000_000)))
    assert seen.job.was_stopped
    assert seen.job.steps < 10_000
    assert "Nothing shows that" in seen.notes


def test_training_that_goes_on_with_another_loader_is_followed_there(diagnose):
    first, second = loader(40, 20, items=50, trains=True), loader(400, 200, trains=True)
    seen = diagnose([first, second])
    assert "did not come back" in seen.notes
    assert_true(seen, 2 / 3, 2.0)
    assert seen.reports[0][0] < 400


def test_a_job_of_a_few_hundred_steps_gets_a_proof(diagnose):
    assert_true(diagnose(epochs(loader(40, 20)), stops=False, steps=200, noise=0.02), 2 / 3, 2.0)


@pytest.mark.parametrize("items", [12, 100_000])
@pytest.mark.parametrize("steps", [12, 36, 48, 60, 84, 108, 132])
def test_a_job_that_ends_at_any_point_has_its_true_loss_and_says_so(diagnose, items, steps):
    own = loader(40, 20, items=min(items, steps))
    seen = diagnose([own] * (steps // own.items), stops=False)
    assert seen.diagnosis.stall_share == pytest.approx(2 / 3, abs=0.03)
    assert seen.proof or "job ended" in seen.notes
    assert "budget" not in seen.notes
    assert "itself failed" not in seen.notes


def test_steps_of_a_second_get_the_time_that_they_need(diagnose):
    assert_true(diagnose(epochs(loader(2000, 1000)), noise=0.02), 2 / 3, 2.0)


def test_blocks_hold_whole_bursts_of_a_loader_that_makes_several_items_at_once(diagnose):
    class Rebatching(Loader):
        def wait_seconds(self, threads):
            return 3 * super().wait_seconds(threads) * (self.given % 3 == 0)

    seen = diagnose(epochs(Rebatching(read_seconds=0.1, step=lambda _: 0.04)))
    assert_true(seen, 100 / 140, 140 / 65)
    assert seen.proof.speedup.high < 1.05 * seen.proof.speedup.value


@pytest.mark.parametrize(("budget", "is_proven"), [(0.0, True), (6.0, False)])
def test_only_the_default_budget_lets_a_winning_fix_finish_its_proof(
    diagnose, monkeypatch, budget, is_proven
):
    monkeypatch.setattr(job_investigation, "BUDGET_SECONDS", 8.0)
    seen = diagnose(epochs(loader(40, 20)), budget=budget, noise=0.1)
    assert bool(seen.proof) == is_proven
    assert seen.reports[0][0] < 3 + 6.0 + job_investigation.OVERTIME_SECONDS * is_proven + 1


def test_a_budget_is_kept(diagnose):
    seen = diagnose(epochs(loader(40, 20)), budget=8.0, noise=0.5)
    assert seen.reports[0][0] < 3 + 8.0 + 1


def test_a_job_of_very_short_steps_is_timed_no_further_after_its_report(diagnose):
    seen = diagnose(epochs(loader(2, 1)), stops=False, steps=8000)
    assert not seen.job.is_timed
    assert seen.run == seen.reports[0][1]
    assert_true(seen, 2 / 3, 2.0)


def test_an_adopted_fix_is_timed_over_whole_epochs_of_the_whole_job(diagnose):
    own = Loader(
        read_seconds=0.04, step=lambda n: 0.02 + (n % 100 == 50), items=100, restart_seconds=0.5
    )
    seen = diagnose(epochs(own, 1.5), stops=False, adopts=True, steps=1550)
    adoption = seen.diagnosis.adoption
    assert (adoption.settings, adoption.items % 100) == ({"threads": 3}, 50)
    assert adoption.speedup.value == pytest.approx(9 / 6, rel=0.01)
    assert seen.reports[0][1].diagnosis.adoption.speedup is None


def test_what_was_not_adopted_has_a_reason_and_no_gain(diagnose):
    adoption = diagnose([loader(40, 20, items=600)], stops=False, adopts=True).diagnosis.adoption
    assert (adoption.speedup, adoption.reason) == (None, "the job began no further epoch")
    healthy = diagnose([loader(0.1, 20, items=600)], stops=False, adopts=True)
    assert "Nothing was adopted, as no fix was proven." in healthy.notes


@pytest.mark.parametrize("where", ["find_verdict", "pair"])
def test_a_fault_of_feedrates_own_loses_neither_the_job_nor_the_report(
    diagnose, monkeypatch, where
):
    monkeypatch.setattr(job_bench.JobBench, where, lambda *_: 1 / 0)
    seen = diagnose(epochs(loader(40, 20)), stops=False, steps=400)
    assert seen.job.steps == 400
    assert seen.diagnosis.stall_share == pytest.approx(2 / 3, abs=0.01)
    assert "feedrate itself failed with ZeroDivisionError" in seen.notes


def test_a_report_that_cannot_be_shown_does_not_keep_the_job_from_being_stopped(diagnose):
    seen = diagnose(epochs(loader(40, 20)), shown=lambda run: 1 / 0)
    assert seen.job.was_stopped
    assert seen.proof


def test_records_per_item_changes_the_rates_and_no_share(diagnose):
    seen = diagnose(epochs(loader(40, 20)), records=3 * BATCH)
    assert_true(seen, 2 / 3, 2.0)
    own, *_, watched = seen.run.results
    assert [own.rate.value, watched.rate.value] == pytest.approx([3 * BATCH / 0.06] * 2, rel=0.01)


def test_the_saved_run_is_drawn_in_every_format(diagnose, tmp_path):
    run = diagnose(epochs(loader(40, 20, items=50)), stops=False, adopts=True, steps=800).run
    runfile.save(replace(run, machine=MACHINE), tmp_path / "run.json")
    saved = runfile.load(tmp_path / "run.json")
    assert saved.diagnosis == run.diagnosis
    assert saved.results[0].unmeasured["wait_seconds"]
    drawn = {name: report.render(saved, name) for name in FORMATS}
    text = drawn["text"].decode()
    assert text.startswith("Input-bound: training loses 6")
    assert "in your training loop" in " ".join(text.split())
    assert "--set" not in text
    assert len(text.splitlines()) <= 30
    assert all(drawn.values())
