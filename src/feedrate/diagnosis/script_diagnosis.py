"""Diagnose a training command: watch it, experiment on its steps, report, and let it run on."""

import contextlib
import socket
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from feedrate.diagnosis.job_diagnosis import run_of
from feedrate.diagnosis.job_inquiry import Inquiry, Request
from feedrate.jobs import held_job, job_blocks
from feedrate.jobs.job_blocks import Pace
from feedrate.jobs.job_time import JobTime, account
from feedrate.jobs.watched_job import WatchedJob, watching
from feedrate.model.diagnosis import INPUT_BOUND_SHARE
from feedrate.model.run import Run
from feedrate.timing import step_cycle

# The loop is known after any of these, in steps and seconds.
ENOUGH = ((8, 2.0), (150, 1.0), (5, 8.0))
# Or after this long, if its steps may have a longer cycle, or it may be no training at all.
CYCLE_SECONDS = 8.0
PATIENCE_SECONDS = 30.0
# A loop that only sums up its data, as for a mean, spends less of its time in its steps.
LEAST_STEP_SHARE = 0.05
# The hook takes about 10 microseconds of each turn, which is 0.25% of this.
LEAST_TIMED_TURN_SECONDS = 0.004
# After a report, the job is read this often for a loader that has come to cost it more.
LOOK_SECONDS = 10.0
MOST_INQUIRIES = 3


class DiagnosedJob:
    def __init__(self, job: WatchedJob, listener: socket.socket, request: Request) -> None:
        self.job = job
        self._listener, self._request = listener, request
        self._inquiries: list[Inquiry] = []

    def reports(self, stop: bool) -> Iterator[Run]:
        """Yields each time that there is something new to say while the job runs."""
        while (found := self._await_a_loop()) and len(self._inquiries) < MOST_INQUIRIES:
            inquiry = Inquiry(self.job, self._listener, *found, self._request, self._watched())
            self._inquiries.append(inquiry)
            inquiry.run()
            if (
                inquiry.was_start_up
                or (inquiry.saw_the_end and not stop)
                or self.job.exit_code() is not None
            ):
                continue
            yield self.run()
            is_quick = found[1].turn_seconds < LEAST_TIMED_TURN_SECONDS
            if stop or (is_quick and not inquiry.has_adopted):
                self.job.release(stop)
                return
        while self.job.exit_code() is None:
            self._follow()

    def run(self) -> Run:
        self.job.follower.read()
        watched = self._watched()
        if inquiry := self._latest:
            return inquiry.run_of(watched)
        if self.job.interrupted or not watched.diagnosis:
            return replace(watched, interrupted=self.job.interrupted)
        note = "No experiment was run: the job ended first, or has no loader that can be timed."
        notes = [*watched.diagnosis.notes, note]
        return replace(watched, diagnosis=replace(watched.diagnosis, notes=notes))

    @property
    def _latest(self) -> Inquiry | None:
        return next((each for each in self._inquiries[::-1] if not each.was_start_up), None)

    def _watched(self) -> Run:
        job, request = self.job, self._request
        tracks, usage_of = job.follower.tracks, job.follower.meters.usage
        return run_of(request.command, request.started, tracks, usage_of, job.notes(), job.began)

    def _follow(self) -> None:
        self.job.pause()
        self.job.follower.read_if_due()
        if self._latest:
            self._latest.note_the_end()

    def _await_a_loop(self) -> tuple[JobTime, Pace] | None:
        """The first that is steady, and later one that matters more. None at the job's end."""
        job, due = self.job, 0.0
        while job.exit_code() is None:
            self._follow()
            if time.perf_counter() < due:
                continue
            job.follower.read()
            job.follower.meters.read_counters()
            found = account(job.follower.tracks, job.began)
            if self._latest:
                due = time.perf_counter() + LOOK_SECONDS
            pace = found and self._is_wanted(found) and job_blocks.pace_of(found.together)
            if found and pace and _is_known(found, pace):
                return found, pace
        return None

    def _is_wanted(self, found: JobTime) -> bool:
        for inquiry in self._inquiries:
            inquiry.was_start_up |= inquiry.main in found.startup
        if any(found.main in each.loaders for each in self._inquiries if not each.was_start_up):
            return False
        latest = self._latest
        return not latest or (not latest.has_a_proof and found.main_share > INPUT_BOUND_SHARE)


def _is_known(found: JobTime, pace: Pace) -> bool:
    first = found.together[0]
    steps, seconds = len(first.recent) - 2, (len(first.recent) - 2) * pace.turn_seconds
    if seconds >= PATIENCE_SECONDS:
        return True
    may_be_start_up = found.has_trained is False or (
        not found.has_trained and pace.wait_share > 1 - LEAST_STEP_SHARE
    )
    if may_be_start_up and first.passes <= 2:
        return False
    if seconds < CYCLE_SECONDS and step_cycle.may_be_in_a_cycle(pace.steps, pace.turn_seconds):
        return False
    return any(steps >= fewest and seconds >= least for fewest, least in ENOUGH)


@contextlib.contextmanager
def diagnosing(
    command: Sequence[str], env: Mapping[str, str], loader: str | None, request: Request
) -> Iterator[DiagnosedJob]:
    """The job's output goes to standard error, since standard output is the report's."""
    with (
        socket.socket(socket.AF_UNIX) as listener,
        watching(
            command,
            is_traced=False,
            loader=loader,
            env=env,
            stdout=sys.stderr.fileno(),
            prepare=partial(held_job.listen, listener),
        ) as job,
    ):
        yield DiagnosedJob(job, listener, request)
