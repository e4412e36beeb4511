"""One diagnosis of a running job: the verdict and proof from its steps, the rest from copies."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import psutil

from feedrate.agent.case import Case
from feedrate.agent.experiment import orders
from feedrate.agent.profile import Profile
from feedrate.agent.settings import Settings
from feedrate.diagnosis import findings
from feedrate.diagnosis.candidates import Candidate, ranked
from feedrate.diagnosis.causes.table import candidates_in
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.fixes import Change
from feedrate.diagnosis.investigation import MEMORY_SHARE, with_copies
from feedrate.diagnosis.job_bench import JobBench
from feedrate.diagnosis.pipeline_profile import take_profile
from feedrate.diagnosis.proof import Experiments
from feedrate.diagnosis.record_check import Judgement, RecordCheck, Same
from feedrate.diagnosis.trials import Question, Trials
from feedrate.jobs.copy_runner import CopyRunner
from feedrate.jobs.held_job import HeldJob, NotHeldError, RefusedError
from feedrate.jobs.job_blocks import JobBlocks, Pace
from feedrate.jobs.track import Track
from feedrate.model.comparison import Comparison
from feedrate.model.diagnosis import Attempt, Finding, Stage, Verdict, verdict_of
from feedrate.model.result import Result
from feedrate.timing.observer import Observer

# From the loop's first step. With the last block's overrun, that is under a minute.
BUDGET_SECONDS = 54.0
# Of that, what the experiments get however long the loop was watched before.
LEAST_SHARE = 0.75
# From this step or this turn on, the budget is as many of the job's own blocks as a verdict, a
# search and a proof take, with reading ahead.
LONG_STEP_SECONDS = 0.1
LONG_TURN_SECONDS = 0.6
BUDGET_BLOCKS = 50
# The copies' own budget, in turns. A profile then sees three items.
COPY_TURNS = 45
# For a candidate to start, or to give an item.
PATIENCE_SECONDS = 30.0
PATIENCE_TURNS = 20
# Of the memory that is free. The job's own use may still grow.
QUEUE_SHARE = 0.25
# Steps beyond a whole cycle, so that each of its steps lies between two items.
INSPECTED_STEPS = 2


class Subject(NamedTuple):
    """The loaders that feed one loop's steps, as they were before any experiment."""

    main: Track
    pace: Pace
    watched: Result


class JobInvestigation:
    """Whatever has been found can be read at any time, also once the job has ended."""

    def __init__(
        self, held: HeldJob, subject: Subject, case: Case, question: Question, observer: Observer
    ) -> None:
        """A budget of 0 is to be as long as the job's steps need."""
        self.bench: JobBench | None = None
        self.runner: CopyRunner | None = None
        self.notes: list[str] = []
        # The loaders that a fix is made to.
        self.changed = [subject.main]
        self._held, self._subject, self._observer = held, subject, observer
        self._case = replace(case, name=subject.watched.name)
        self._question = replace(question, allocators={})
        self._evidence: Evidence | None = None
        self._candidates: list[Candidate] = []
        self._experiments: Experiments | None = None

    def run(self, loop_share: Callable[[], float]) -> None:
        """`loop_share` gives the part of the job's time that this loop takes."""
        held, subject = self._held, self._subject
        inspected = self._inspect()
        facts = inspected[0].loaders[subject.main.name]
        self.changed += [
            track
            for track in subject.pace.shares
            if track is not subject.main
            and track.facts.kind == subject.main.facts.kind
            and (other := inspected[0].loaders.get(track.name))
            and (other.settings, other.why_no_copies) == (facts.settings, facts.why_no_copies)
        ]
        if why := _why_no_blocks(inspected, held.ranks):
            self.notes.append(f"No experiment was run on the job, as {why}.")
        else:
            self.bench = self._make_bench(inspected)
        if profile := self._profile(facts.why_no_copies):
            self._evidence = Evidence(
                profile=profile,
                result=subject.watched,
                machine=self._question.machine,
                ranks=held.ranks,
                burst_items=subject.pace.cycle.burst_items,
            )
        if not (bench := self.bench):
            return
        bench.find_verdict()
        if self._evidence:
            self._try_fixes(
                replace(self._evidence, result=self._loop_result()), bench, loop_share()
            )
        if bench.error:
            raise bench.error
        bench.narrow_verdict()

    def copies(self) -> CopyRunner:
        """For a question that is about a copy, and needs no experiment on the job."""
        if why := self._inspect()[0].loaders[self._subject.main.name].why_no_copies:
            raise RefusedError(why)
        return self._held.serve(self._subject.main)

    def adopt(self, settings: Settings) -> str | None:
        """Returns why not. It is all of the ranks and loaders, or none."""
        try:
            for is_final in (False, True):
                self._held.ask(
                    lambda name, is_final=is_final: orders.Adopt(  # type: ignore[misc]
                        tuple(map(name, self.changed)), settings, is_final
                    ),
                    orders.Done,
                )
        except (RefusedError, NotHeldError) as error:
            return str(error)
        return None

    def _inspect(self) -> list[orders.Inspected]:
        held, pace, most_bytes = self._held, self._subject.pace, self._question.most_memory_bytes
        machine, used_bytes = self._question.machine, held.memory_bytes() or 0
        limit_bytes = machine.memory_limit_bytes or machine.memory_bytes
        room_bytes = QUEUE_SHARE * min(psutil.virtual_memory().available, limit_bytes - used_bytes)
        room_bytes = min(room_bytes, most_bytes - used_bytes) if most_bytes else room_bytes
        steps = pace.cycle.steps + INSPECTED_STEPS
        return held.ask(
            lambda name: orders.Inspect(
                {name(track): share for track, share in pace.shares.items()},
                steps,
                room_bytes / held.ranks,
            ),
            orders.Inspected,
        )

    def _make_bench(self, inspected: list[orders.Inspected]) -> JobBench:
        held, (main, pace, watched) = self._held, self._subject
        patience_seconds = max(PATIENCE_SECONDS, PATIENCE_TURNS * pace.turn_seconds)
        blocks = JobBlocks(held, pace, inspected[0], self.changed, patience_seconds)
        step_seconds = pace.turn_seconds * (1 - pace.wait_share)
        is_long = step_seconds >= LONG_STEP_SECONDS or pace.turn_seconds >= LONG_TURN_SECONDS
        watched_seconds = time.perf_counter() - main.facts.began_at
        needed_seconds = max(
            BUDGET_SECONDS - watched_seconds,
            LEAST_SHARE * BUDGET_SECONDS,
            BUDGET_BLOCKS * blocks.block_seconds * is_long,
        )
        budget_seconds = self._question.budget_seconds or needed_seconds
        facts = inspected[0].loaders[main.name]
        bench = JobBench(
            blocks, main, watched, facts, pace.shares[main], budget_seconds, self._observer
        )
        bench.memory_bytes = held.memory_bytes()
        names = {track.name for track in self.changed}
        own = [each for name, each in inspected[0].loaders.items() if name in names]
        workers = [pid for each in own for pid in each.worker_pids]
        bench.workers_bytes = held.private_bytes(workers) * held.ranks
        return bench

    def _trials(self, runner: CopyRunner) -> Trials:
        needed_seconds = max(BUDGET_SECONDS, COPY_TURNS * self._subject.pace.turn_seconds)
        budget_seconds = min(self._question.budget_seconds or needed_seconds, needed_seconds)
        return Trials(self._case, budget_seconds, runner, self._observer)

    def _profile(self, why_no_copies: str | None) -> Profile | None:
        if not why_no_copies:
            self._observer.phase("looking inside a copy of the loader, while the job waits")
            try:
                self._held.rest(1.0)
                self.runner = self._held.serve(self._subject.main)
            except RefusedError as error:
                why_no_copies = str(error)
        if not self.runner:
            self.notes.append(
                f"No copy of the loader was run, so no fix was tried: {why_no_copies}. "
                "feedrate watch names its stages, and feedrate compare --commands proves an edit."
            )
            return None
        question = replace(self._question, is_isolated=self.runner.can_fork)
        return take_profile(self._trials(self.runner), question, self._subject.watched)

    def _loop_result(self) -> Result:
        assert self.bench is not None
        own, watched = self.bench.baseline.result(), self._subject.watched
        return replace(own, busy_cores=watched.busy_cores, wait_seconds=watched.wait_seconds)

    def _try_fixes(self, evidence: Evidence, bench: JobBench, loop_share: float) -> None:
        assert self.runner is not None
        check = _Checks(self._trials(self.runner), evidence.epoch_seconds, self.runner.can_fork)
        self._evidence = evidence = with_copies(evidence, check)
        # The speed of wrong data is of no interest.
        verdict = verdict_of((evidence.result.stall_share or 0.0) * loop_share)
        found = candidates_in(evidence, is_tuning=verdict == "input-bound" and not evidence.copies)
        self._candidates = ranked(found, kept={each.cause for each in found})
        for track in self.changed[1:] if self._candidates else ():
            with contextlib.suppress(RefusedError):
                trials = self._trials(self._held.serve(track))
                check.others.append(RecordCheck(trials, None, self.runner.can_fork))
        if len(check.others) < len(self.changed[1:]):
            del self.changed[1:]
        most_bytes = self._question.most_memory_bytes or MEMORY_SHARE * evidence.memory_bytes
        self._experiments = Experiments(bench, evidence, check, most_bytes)
        self._experiments.run(self._candidates)

    # What has been found

    def results(self) -> list[Result]:
        """The job as it is, then each fix that went to a proof, then the ceiling."""
        if not (self.bench and self.bench.stall_share is not None):
            return []
        duels = self._experiments.duels if self._experiments else []
        fixed = [duel.results()[1] for duel in duels if not duel.failure]
        return [self._loop_result(), *fixed, self.bench.ceiling.result()]

    def comparisons(self) -> list[Comparison]:
        return [duel.comparison() for duel in self._experiments.duels] if self._experiments else []

    def stages(self) -> list[Stage]:
        return findings.stages(self._evidence) if self._evidence else []

    def findings(self, verdict: Verdict | None = None) -> list[Finding]:
        """`verdict` is the whole job's."""
        evidence, experiments = self._evidence, self._experiments
        if not evidence:
            return []
        evidence = replace(evidence, result=next(iter(self.results()), evidence.result))
        if not experiments:
            return findings.diagnose_unproven(evidence, verdict).findings
        return findings.after_experiments(
            self._candidates, evidence, experiments.outcomes, experiments.tried
        )

    @property
    def tried(self) -> list[Attempt]:
        return self._experiments.tried if self._experiments else []

    def all_notes(self) -> list[str]:
        notes = list(self.notes)
        if self.bench and (shared := sorted(self.bench.blocks.shared_generators)):
            notes.append(
                f"The loader and the step both draw from {' and '.join(shared)}. Reading ahead "
                "changed the order of their draws, so this run is as valid as one without "
                "feedrate, but not identical to it."
            )
        notes += self._evidence.profile.blind_spots if self._evidence else ()
        return notes + (self._experiments.notes if self._experiments else [])


class _Checks(RecordCheck):
    """A change that is made to several loaders has to keep the records of each."""

    def __init__(self, trials: Trials, epoch_seconds: float | None, is_isolated: bool) -> None:
        super().__init__(trials, epoch_seconds, is_isolated)
        self.others: list[RecordCheck] = []

    def judge(self, change: Change) -> Judgement:
        own = super().judge(change)
        others = (other.judge(change) for other in self.others if isinstance(own, Same))
        return next((each for each in others if not isinstance(each, Same)), own)


def _why_no_blocks(inspected: list[orders.Inspected], local_ranks: int) -> str | None:
    if (ranks := inspected[0].world_size) > local_ranks:
        return (
            f"only {local_ranks} of its {ranks} ranks read the loader on this machine, and would "
            "still wait for the others"
        )
    return next((each.why_no_queue for each in inspected if each.why_no_queue), None)
