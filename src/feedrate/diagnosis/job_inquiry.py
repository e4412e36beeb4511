"""Hold a job for the investigation of one of its loops, and make a Run of what that has found."""

import socket
import time
from dataclasses import dataclass, replace

import numpy as np

from feedrate.agent.case import Case
from feedrate.agent.errors import FeedrateError
from feedrate.agent.settings import Settings
from feedrate.agent.timeline.ring import AT
from feedrate.diagnosis import job_shares
from feedrate.diagnosis.job_investigation import BUDGET_SECONDS, JobInvestigation, Subject
from feedrate.diagnosis.job_shares import Reading, Shares
from feedrate.diagnosis.source_diagnosis import TracedInvestigation
from feedrate.diagnosis.trials import Question
from feedrate.jobs import track_roles
from feedrate.jobs.held_job import HeldJob, JobEndedError, NotHeldError, RefusedError
from feedrate.jobs.job_blocks import Pace
from feedrate.jobs.job_time import JobTime, account
from feedrate.jobs.watched_job import WatchedJob
from feedrate.model.diagnosis import Adoption, Diagnosis, verdict_of
from feedrate.model.output_file import OutputPath
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.timing import intervals
from feedrate.timing.caveats import in_process
from feedrate.timing.observer import Observer
from feedrate.timing.timeline import ITEMS, SECONDS
from feedrate.timing.tracer import Tracer

# While the job is waited for, its loaders' roles are looked at this often.
LOOK_SECONDS = 1.0
# A loop that has had no item for this long may not come back. A validation seldom takes longer.
ABSENCE_SECONDS = 1800.0
# The rate under adopted settings gets its interval from how so many stretches differ.
STRETCHES = 8

_IN_THE_JOB = in_process("The job's process cannot be forked")
_OF_A_COPY = (
    "These figures are of a copy of the loader beside an emulated step, as the options ask. "
    "Without --step-time, --accelerators and --set, they come from the job's own steps."
)


@dataclass(frozen=True, kw_only=True)
class Request:
    case: Case
    question: Question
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


class Inquiry:
    def __init__(
        self,
        job: WatchedJob,
        listener: socket.socket,
        found: JobTime,
        pace: Pace,
        request: Request,
        watched: Run,
    ) -> None:
        """`watched` is the job so far."""
        self.main, self.loaders = found.main, found.together
        # Whether the loop has turned out to be a pass over the data before training.
        self.was_start_up = self.saw_the_end = False
        self._job, self._listener, self._request = job, listener, request
        self._found, self._pace, self._watched = found, pace, watched
        tracks = job.follower.tracks
        self._names = dict(zip(tracks, track_roles.names(tracks), strict=True))
        self._before = self._reading()
        self._after: Reading | None = None
        self._released_at_item: int | None = None
        self._investigation: JobInvestigation | None = None
        self._of_a_copy: TracedInvestigation | None = None
        self._tracer = Tracer(None if request.is_about_a_copy else request.trace, BUDGET_SECONDS)
        self._adoption: Adoption | None = None
        self._notes: list[str] = []
        self._looked_at = time.perf_counter()

    @property
    def has_a_proof(self) -> bool:
        return self._proven_settings() is not None

    @property
    def has_adopted(self) -> bool:
        return bool(self._adoption and not self._adoption.reason)

    def run(self) -> None:
        result = next(r for r in self._watched.results or () if r.name == self._names[self.main])
        try:
            if self._found.main.facts.background:
                raise NotHeldError("a background thread fetches its items, and sees no step end")
            if result.rate is None:
                raise NotHeldError("its loader gave too few items in a row")
            held = HeldJob(self._job, self._listener, self.loaders, self._check)
            try:
                held.hold(self._pace.turn_seconds)
                self._investigate(held, result)
            finally:
                held.release()
        except (NotHeldError, RefusedError, FeedrateError) as error:
            self.saw_the_end = isinstance(error, JobEndedError)
            self._notes.append(f"The experiments were cut short, as {str(error).rstrip('.')}.")
        self._job.follower.read()
        self._released_at_item = self.loaders[0].items

    def note_the_end(self) -> None:
        """The last wait for an order is part of the next item's."""
        if not self._after and self.loaders[0].items > (self._released_at_item or np.inf) + 1:
            self._after = self._reading()

    def _investigate(self, held: HeldJob, result: Result) -> None:
        request = self._request
        subject = Subject(self.main, self._pace, result)
        found = JobInvestigation(held, subject, request.case, request.question, request.observer)
        step_seconds = request.case.step_seconds or result.step_seconds
        case = replace(request.case, name=result.name, step_seconds=step_seconds)
        if request.is_about_a_copy:
            runner = found.copies()
            budget_seconds = request.question.budget_seconds or BUDGET_SECONDS
            question = replace(
                request.question,
                allocators={},
                is_isolated=runner.can_fork,
                budget_seconds=budget_seconds,
            )
            self._notes += [_OF_A_COPY, *[_IN_THE_JOB.message] * (not runner.can_fork)]
            self._of_a_copy = TracedInvestigation(
                case, question, runner, request.observer, request.trace
            )
            self._of_a_copy.run()
            return
        self._investigation = found
        found.run(lambda: shares.loop_share if (shares := self._shares()) else 1.0)
        if found.runner:
            self._tracer.record([case], found.runner)
        if request.adopts and (settings := self._proven_settings()):
            why_not = found.adopt(settings)
            self._adoption = Adoption(settings=settings, items=0, speedup=None, reason=why_not)

    def _check(self) -> None:
        """While the job is waited for, which is also when it may leave the loop for good."""
        if (now := time.perf_counter()) < self._looked_at + LOOK_SECONDS:
            return
        self._looked_at, follower, first = now, self._job.follower, self.loaders[0]
        follower.read()
        if first.waiting_seconds or now - first.latest(AT) < 2 * LOOK_SECONDS:
            return
        if (found := account(follower.tracks)) and self.main in found.startup:
            self.was_start_up = True
            raise NotHeldError("the loop was only start-up")
        if now - first.latest(AT) > ABSENCE_SECONDS:
            raise NotHeldError("the job did not come back to the loader")

    def _proven_settings(self) -> Settings | None:
        found = self._investigation.findings() if self._investigation else []
        return next((each.settings for each in found if each.proof), None)

    def _reading(self) -> Reading | None:
        return job_shares.read(self.loaders, self._job.follower.tracks, self._job.began)

    def _shares(self) -> Shares | None:
        """Under adopted settings the job is another one, so its later time is left out."""
        self._job.follower.read()
        now = self._after if self._after and self.has_adopted else self._reading()
        if not (self._before and now):
            return None
        bench = self._investigation.bench if self._investigation else None
        return job_shares.shares_of(self.loaders, bench, self._before, self._after or now, now)

    def run_of(self, now: Run) -> Run:
        """`now` is what has been watched up to now, with the experiments' waits in it."""
        assert now.diagnosis is not None
        assert self._watched.diagnosis is not None
        disturbed = {
            self._names[peer]
            for track in self.loaders
            for peer in track_roles.peers(track, list(self._names))
        }
        disturbed |= {self._names[track] for track in self.loaders}
        watched = [each for each in self._watched.results or () if each.name in disturbed]
        pids = {(each.loop.pid, each.loop.where) for each in watched if each.loop}
        watched += [
            replace(each, loop=replace(each.loop, main=False))
            for each in now.results or ()
            if each.loop and (each.loop.pid, each.loop.where) not in pids
        ]
        found = self._of_a_copy or self._investigation
        results = self._tracer.noted(found.results()) if found else []
        if results:
            watched = [replace(each, name=f"{each.name} in the script") for each in watched]
        diagnosis = self._of_a_copy.diagnosis() if self._of_a_copy else self._diagnosis()
        notes = [*self._job.notes(), *self._notes, *diagnosis.notes]
        return replace(
            now,
            interrupted=self._job.interrupted
            and self._job.exit_code() is not None
            and not self._after,
            results=[*results, *watched],
            diagnosis=replace(diagnosis, notes=notes),
            comparisons=(found.comparisons() if found else None) or None,
        )

    def _diagnosis(self) -> Diagnosis:
        watched, found, shares = self._watched.diagnosis, self._investigation, self._shares()
        assert watched is not None
        if not (found and shares):
            return replace(watched, notes=[])
        measured = next(iter(found.results()), None)
        upper_bound = None if measured else watched.upper_bound
        verdict = verdict_of(shares.stall_share)
        findings = [shares.scaled(each) for each in found.findings(verdict)]
        notes = found.all_notes()
        if len(found.changed) > 1 and any(each.settings for each in findings):
            notes.insert(
                0, f"The fix is for each of {', '.join(self._names[t] for t in found.changed)}."
            )
        return replace(
            watched,
            verdict="unknown" if upper_bound and verdict == "input-bound" else verdict,
            stall_share=shares.stall_share,
            step_seconds=measured.step_seconds if measured else watched.step_seconds,
            stages=found.stages(),
            findings=findings,
            tried=found.tried,
            wall_clock=shares.parts(self._job.follower.tracks),
            upper_bound=upper_bound,
            adoption=self._adopted(shares),
            notes=notes,
        )

    def _adopted(self, shares: Shares) -> Adoption | None:
        """The loop's pace since then, restarts included, against that of its own blocks."""
        adoption, found = self._adoption, self._investigation
        if not (adoption and found and found.bench) or adoption.reason:
            return adoption
        since = self.main.facts.adopted_at_item
        if since is None:
            has_ended = self._job.exit_code() is not None
            return replace(adoption, reason="the job began no further epoch" if has_ended else None)
        share, marks = self._pace.shares[self.main], self.main.timeline.marks
        # From the first item on, since starting the new workers once is no part of the pace.
        marks = marks[marks[:, ITEMS] > since]
        adoption = replace(adoption, items=self.main.items - since)
        if len(marks) <= STRETCHES:
            return replace(adoption, reason="too few steps followed to time")
        edges = marks[np.linspace(0, len(marks) - 1, STRETCHES + 1).astype(int)]
        rates = np.diff(edges[:, ITEMS]) / np.diff(edges[:, SECONDS]) / share
        whole = float(np.ptp(edges[:, ITEMS]) / np.ptp(edges[:, SECONDS])) / share
        after = intervals.rate_estimate(rates.tolist(), 0.0)
        after = intervals.scaled(after, whole / after.value)
        bench, own = found.bench, found.bench.baseline
        before = intervals.rate_estimate(
            [1 / bench.seconds(own, [turn]) for turn in own.turns], 0.0
        )
        return replace(adoption, speedup=shares.of_the_job(intervals.ratio(after, before)))
