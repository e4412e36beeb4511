"""The diagnosis of one loop of a job: verdict and proof from its steps, the rest from copies."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import psutil

from feedrate.agent.case import Case
from feedrate.agent.experiment import orders
from feedrate.agent.profile import Profile
from feedrate.agent.settings import Settings
from feedrate.diagnosis import findings
from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.fixes import Change
from feedrate.diagnosis.follow_ups import Use, follow_up
from feedrate.diagnosis.investigation import MEMORY_SHARE, candidates_to_try
from feedrate.diagnosis.job_bench import JobBench
from feedrate.diagnosis.pipeline_profile import take_profile
from feedrate.diagnosis.proof import Experiments
from feedrate.diagnosis.record_check import Judgement, RecordCheck, Same
from feedrate.diagnosis.source_diagnosis import TracedInvestigation
from feedrate.diagnosis.trials import Question, Trials
from feedrate.diagnosis.what_if import WhatIfs
from feedrate.jobs.copy_runner import CopyRunner
from feedrate.jobs.held_job import HeldJob, NotHeldError, RefusedError
from feedrate.jobs.job_blocks import JobBlocks, Pace
from feedrate.jobs.track import Track
from feedrate.model.comparison import Comparison
from feedrate.model.diagnosis import Adoption, Attempt, Finding, Stage, Verdict, verdict_of
from feedrate.model.output_file import OutputPath
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.timing.caveats import in_process
from feedrate.timing.observer import Observer
from feedrate.timing.tracer import Tracer

# From the loop's first step. With the last block's overrun, that is under a minute.
BUDGET_SECONDS = 54.0
# About five more pairs of blocks, where short epochs make those slow.
OVERTIME_SECONDS = 20.0
# Of that, what the experiments get however long the loop was watched before.
LEAST_SHARE = 0.75
# From this step, this iteration or this block on, the budget is as many of the job's own blocks as
# a verdict, a search and a proof take, with reading ahead.
LONG_STEP_SECONDS = 0.1
LONG_ITERATION_SECONDS = 0.6
LONG_BLOCK_SECONDS = 3.5
BUDGET_BLOCKS = 50
# The copies' own budget, in iterations. A profile then sees three items.
COPY_ITERATIONS = 45
# For a candidate to start, or to give an item: the most, and the least when the budget ends.
PATIENCE_SECONDS = 30.0
LEAST_PATIENCE_SECONDS = 10.0
PATIENCE_ITERATIONS = 20
# Of the memory that is free. The job's own use may still grow.
QUEUE_SHARE = 0.25
# Steps beyond a whole cycle, so that each of its steps lies between two items.
INSPECTED_STEPS = 2

_IN_THE_JOB = in_process("The job's process cannot be forked")
_OF_A_COPY = (
    "These figures are of a copy of the loader beside an emulated step, as the options ask. "
    "Without --step-time, --accelerators and --set, they come from the job's own steps."
)


@dataclass(frozen=True, kw_only=True)
class Request:
    case: Case
    # With a budget of 0, it takes as long as the job's steps need.
    question: Question
    stops: bool
    adopts: bool
    trace: OutputPath | None
    observer: Observer
    # For the run.
    command: list[str]
    started: str

    @property
    def is_about_a_copy(self) -> bool:
        """It asks about another step or other settings than the job has."""
        case, question = self.case, self.question
        return any(
            (case.step_seconds, case.settings, question.accelerators, question.record_step_seconds)
        )


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The loaders that feed one loop's steps, as they were before any experiment."""

    main: Track
    pace: Pace
    # The main loader's result, and the whole job's run.
    watched: Result
    run: Run

    @property
    def loaders(self) -> list[Track]:
        """In the order in which a step fetches them."""
        return list(self.pace.shares)


class JobInvestigation:
    """Whatever has been found can be read at any time, also once the job has ended."""

    def __init__(self, held: HeldJob, subject: Subject, request: Request, tracer: Tracer) -> None:
        self.bench: JobBench | None = None
        # In place of all else, where the request is about a copy.
        self.of_a_copy: TracedInvestigation | None = None
        # What the job was told to go on with, or why it was not.
        self.adoption: Adoption | None = None
        # The loaders that a fix is made to.
        self.changed = [subject.main]
        self._held, self._subject, self._request, self._tracer = held, subject, request, tracer
        self._case = replace(request.case, name=subject.watched.name)
        self._question = replace(request.question, allocators={})
        self._observer = request.observer
        self._runner: CopyRunner | None = None
        self._evidence: Evidence | None = None
        self._candidates: list[Candidate] = []
        self._experiments: Experiments | None = None
        self._what_ifs: WhatIfs | None = None
        self._notes: list[str] = []

    def run(self, loop_share: Callable[[], float]) -> None:
        """`loop_share` gives the part of the job's time that this loop takes."""
        held, subject = self._held, self._subject
        inspected = self._inspect()
        facts = inspected[0].loaders[subject.main.name]
        if self._request.is_about_a_copy:
            self._investigate_a_copy(facts.why_no_copies)
            return
        self.changed += [
            track
            for track in subject.loaders
            if track is not subject.main
            and track.facts.kind == subject.main.facts.kind
            and (other := inspected[0].loaders.get(track.name))
            and (other.settings, other.why_no_copies) == (facts.settings, facts.why_no_copies)
        ]
        if why := _why_no_blocks(inspected, held.ranks):
            self._notes.append(f"No experiment was run on the job, as {why}.")
        else:
            self.bench = self._make_bench(inspected)
        if profile := self._profile(facts.why_no_copies):
            if any(each.is_steered for each in inspected):
                profile = replace(profile, tunables=[])
            self._evidence = Evidence(
                profile=profile,
                result=subject.watched,
                machine=self._question.machine,
                ranks=held.ranks,
                burst_items=subject.pace.cycle.burst_items,
                is_renewed=subject.main.facts.is_renewed,
                has_real_step=self.bench is not None,
            )
            self._trace()
        if not (bench := self.bench):
            return
        bench.find_verdict()
        if self._evidence:
            evidence = replace(self._evidence, result=self._loop_result())
            changes = (each.loaders.get(t.name) for each in inspected for t in self.changed)
            between = next((e.between_epochs for e in changes if e and e.between_epochs), None)
            self._try_fixes(evidence, bench, loop_share(), between)
        if bench.error:
            raise bench.error
        bench.narrow_verdict()
        if self._request.adopts and (settings := self.proven_settings):
            why_not = self._adopt(settings)
            self.adoption = Adoption(settings=settings, items=0, speedup=None, reason=why_not)

    @property
    def _stepped_case(self) -> Case:
        step_seconds = self._case.step_seconds or self._subject.watched.step_seconds
        return replace(self._case, step_seconds=step_seconds)

    def _investigate_a_copy(self, why_no_copies: str | None) -> None:
        if why_no_copies:
            raise RefusedError(why_no_copies)
        runner = self._held.serve(self._subject.main)
        budget_seconds = self._question.budget_seconds or BUDGET_SECONDS
        question = replace(
            self._question, is_isolated=runner.can_fork, budget_seconds=budget_seconds
        )
        self._notes += [_IN_THE_JOB.message] * (not runner.can_fork)
        self.of_a_copy = TracedInvestigation(
            self._stepped_case, question, runner, self._observer, self._request.trace
        )
        self.of_a_copy.run()

    def _trace(self) -> None:
        """Before the blocks, among which the job may end."""
        assert self._runner is not None
        began = time.perf_counter()
        self._tracer.record([self._stepped_case], self._runner)
        if self.bench:
            self.bench.excuse(time.perf_counter() - began)

    def _adopt(self, settings: Settings) -> str | None:
        """Returns why not. It is all of the ranks and loaders, or none."""

        def ask(is_final: bool) -> None:
            self._held.ask(
                lambda name: orders.Adopt(tuple(map(name, self.changed)), settings, is_final),
                orders.Done,
            )

        try:
            ask(is_final=False)
            ask(is_final=True)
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
        held, subject = self._held, self._subject
        main, pace, watched = subject.main, subject.pace, subject.watched
        blocks = JobBlocks(held, pace, inspected[0], self.changed, self._patience_seconds)
        is_long = (
            pace.iteration_seconds * (1 - pace.wait_share) >= LONG_STEP_SECONDS
            or pace.iteration_seconds >= LONG_ITERATION_SECONDS
            or blocks.block_seconds >= LONG_BLOCK_SECONDS
        )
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
        bench.overtime_seconds = 0.0 if self._question.budget_seconds else OVERTIME_SECONDS
        bench.memory_bytes = held.memory_bytes()
        names = {track.name for track in self.changed}
        own = [each for name, each in inspected[0].loaders.items() if name in names]
        workers = [pid for each in own for pid in each.worker_pids]
        bench.workers_bytes = held.private_bytes(workers) * held.ranks
        return bench

    def _left_seconds(self) -> float:
        return self.bench.left_seconds if self.bench else math.inf

    def _patience_seconds(self) -> float:
        seconds = max(min(PATIENCE_SECONDS, self._left_seconds() / 2), LEAST_PATIENCE_SECONDS)
        return max(seconds, PATIENCE_ITERATIONS * self._subject.pace.iteration_seconds)

    def _trials(self, runner: CopyRunner, left: Callable[[], float] | None = None) -> Trials:
        needed_seconds = max(BUDGET_SECONDS, COPY_ITERATIONS * self._subject.pace.iteration_seconds)
        budget_seconds = min(self._question.budget_seconds or needed_seconds, needed_seconds)
        return Trials(
            self._case, budget_seconds, runner, self._observer, left or self._left_seconds
        )

    def _profile(self, why_no_copies: str | None) -> Profile | None:
        if not why_no_copies:
            self._observer.phase("looking inside a copy of the loader, while the job waits")
            try:
                self._held.rest(1.0)
                self._runner = self._held.serve(self._subject.main)
            except RefusedError as error:
                why_no_copies = str(error)
        if not self._runner:
            self._notes.append(
                f"No copy of the loader was run, so no fix was tried: {why_no_copies}. "
                "feedrate watch names its stages, and feedrate compare --commands proves an edit."
            )
            return None
        question = replace(self._question, is_isolated=self._runner.can_fork)
        return take_profile(self._trials(self._runner), question, self._subject.watched)

    def _loop_result(self) -> Result:
        assert self.bench is not None
        own, watched = self.bench.baseline.result(), self._subject.watched
        return replace(own, busy_cores=watched.busy_cores, wait_seconds=watched.wait_seconds)

    def _try_fixes(
        self, evidence: Evidence, bench: JobBench, loop_share: float, between_epochs: str | None
    ) -> None:
        assert self._runner is not None
        check = _Checks(self._trials(self._runner), evidence.epoch_seconds, self._runner.can_fork)
        check.between_epochs, facts = between_epochs, self._subject.main.facts
        use: Use = (
            "evaluation" if facts.evaluating else "training" if facts.trained_at else "unknown"
        )
        if facts.is_named and facts.evaluating:  # the user asks, and its first pass has only begun
            loop_share = 1.0
        is_tuning = verdict_of((evidence.result.stall_share or 0.0) * loop_share) == "input-bound"
        question = replace(self._question, is_isolated=self._runner.can_fork)
        for known in follow_up(
            evidence, self._trials(self._runner), check, question, is_tuning, use
        ):
            evidence = self._evidence = known
        self._candidates = candidates_to_try(evidence, is_tuning)
        for track in self.changed[1:] if self._candidates else ():
            with contextlib.suppress(RefusedError):
                trials = self._trials(self._held.serve(track))
                check.others.append(RecordCheck(trials, None, self._runner.can_fork))
        if len(check.others) < len(self.changed[1:]):
            del self.changed[1:]
        most_bytes = self._question.most_memory_bytes or MEMORY_SHARE * evidence.memory_bytes
        self._experiments = Experiments(bench, evidence, check, most_bytes)
        self._experiments.run(self._candidates)
        if is_tuning and not bench.error:
            # On copies, beside a sleep as long as the job's step.
            trials = self._trials(self._runner, bench.seconds_with_overtime)
            trials.case = replace(trials.case, step_seconds=evidence.result.step_seconds)
            self._what_ifs = WhatIfs(trials, question, evidence, self._candidates)
            self._what_ifs.after_the_search(self._experiments)

    # What has been found

    def results(self) -> list[Result]:
        """The job as it is, then each fix that went to a proof, then the ceiling."""
        if not (self.bench and self.bench.stall_share is not None):
            return []
        proofs = self._experiments.proofs if self._experiments else []
        fixed = [pairs.results()[1] for pairs in proofs if not pairs.failure]
        return [self._loop_result(), *fixed, self.bench.ceiling.result()]

    def comparisons(self) -> list[Comparison]:
        return (
            [pairs.comparison() for pairs in self._experiments.proofs] if self._experiments else []
        )

    def stages(self) -> list[Stage]:
        return findings.stages(self._evidence) if self._evidence else []

    def findings(self, verdict: Verdict | None = None, is_tuning: bool = True) -> list[Finding]:
        """`verdict` is the whole job's. Without `is_tuning`, speed has proved to be no concern."""
        evidence, experiments = self._evidence, self._experiments
        if not evidence:
            return []
        evidence = replace(evidence, result=next(iter(self.results()), evidence.result))
        if not experiments:
            return findings.diagnose_unproven(evidence, verdict).findings
        candidates = self._what_ifs.candidates if self._what_ifs else self._candidates
        candidates = [each for each in candidates if is_tuning or not each.is_about_speed]
        return findings.after_experiments(
            candidates, evidence, experiments.outcomes, experiments.tried
        )

    @property
    def proven_settings(self) -> Settings | None:
        return next((each.settings for each in self.findings() if each.proof), None)

    @property
    def tried(self) -> list[Attempt]:
        return self._experiments.tried if self._experiments else []

    def notes(self) -> list[str]:
        notes = [*[_OF_A_COPY] * bool(self.of_a_copy and self.of_a_copy.results()), *self._notes]
        if self.bench and (shared := sorted(self.bench.blocks.shared_generators)):
            notes.append(
                f"The loader and the step both draw from {' and '.join(shared)}. Reading ahead "
                "changed the order of their draws, so this run is as valid as one without "
                "feedrate, but not identical to it."
            )
        notes += self._evidence.profile.blind_spots if self._evidence else ()
        notes += self._experiments.notes if self._experiments else ()
        return notes + (self._what_ifs.notes if self._what_ifs else [])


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
