"""Diagnose a training command: watch it, experiment on its loops, report, and let it run on."""

import contextlib
import logging
import math
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from feedrate.agent.errors import FeedrateError, UsageError
from feedrate.agent.timeline.ring import AT
from feedrate.diagnosis.handover.drafts import Handover
from feedrate.diagnosis.job_investigation import JobInvestigation, Request, Subject
from feedrate.diagnosis.job_run import JobRun, Loop
from feedrate.diagnosis.job_shares import Reading, end_of_start_up
from feedrate.jobs import held_job, job_blocks, start_up, track_roles, watched_job
from feedrate.jobs.held_job import HeldJob, JobEndedError, NotHeldError, RefusedError
from feedrate.jobs.job_blocks import Pace
from feedrate.jobs.job_time import account
from feedrate.jobs.script import LAUNCHER_SECONDS
from feedrate.jobs.track import Track
from feedrate.jobs.watched_job import WatchedJob, watching
from feedrate.model.diagnosis import INPUT_BOUND_SHARE
from feedrate.model.run import Run
from feedrate.timing import step_cycle

# A loop is known after any of these, in steps and seconds.
ENOUGH = ((8, 2.0), (60, 1.0), (5, 8.0))
# Or after this long, if its steps may have a longer cycle, or it may be no training at all. That
# leaves the experiments their least share of a minute.
CYCLE_SECONDS = 8.0
PATIENCE_SECONDS = 12.0
# A loop that only sums up its data, as for a mean and then a variance, spends less of its time in
# its steps, and makes no more passes.
LEAST_STEP_SHARE = 0.05
MOST_START_UP_PASSES = 2
# With the caches that a step leaves, timing takes 50 microseconds an item, which is 0.25% of this.
LEAST_TIMED_ITERATION_SECONDS = 0.02
# While an order is carried out, the loaders' roles are looked at this often.
CHECK_SECONDS = 1.0
# After a report, the job is read this often for a loader that has come to cost it more.
LOOK_SECONDS = 10.0
# A loop that has had no item for this long may not come back. A validation seldom takes longer.
ABSENCE_SECONDS = 1800.0
# Or for this long, while training goes on with another loader.
REPLACED_SECONDS = 120.0
MOST_LOOPS = 3
# `--stop` waits for the end of a pass that may be start-up, if all of it takes no longer.
LONGEST_START_UP_SECONDS = 120.0

_MAY_BE_START_UP = (
    "Nothing shows that this loop trains. If it is a pass over the data before training, these "
    "figures are not training's, which only a later report can give."
)
_NO_MORE_TIMING = (
    "The steps are so short that timing them would slow the job, so it ended with the first report."
)

_log = logging.getLogger("feedrate")


class DiagnosedJob:
    def __init__(self, job: WatchedJob, listener: socket.socket, request: Request) -> None:
        self.job = job
        # What is wrong with the request, where only the job could show that.
        self.error: FeedrateError | None = None
        self._listener, self._request = listener, request
        self._found = JobRun(job, request)
        self._loops = self._found.loops
        age_seconds = time.perf_counter() - job.began
        # Its patch is that of the last run that was made.
        self.handover = Handover(request.command, age_seconds, bool(request.case.settings))
        # The last that could be made. Once the job is no longer timed, it is the final one.
        self._latest: Run | None = None
        self._is_timed = True
        self._notes: list[str] = []
        # When each loader that was held during start-up was let go, perhaps into training.
        self._let_go_at: dict[Track, float] = {}
        self._checked_at = self._looked_at = 0.0

    def follow(self, report: Callable[[Run, bool], None]) -> None:
        """Each time that there is news, `report` is given it and told whether the job goes on."""
        try:
            self._follow_loops(report)
        except Exception as error:
            self._note_failure(error)
            if self.job.exit_code() is None:
                with contextlib.suppress(Exception):  # it may be what has failed
                    report(self.run(), not self._request.stops)
                self._release()

    def run(self) -> Run:
        job, notes = self.job, []
        try:
            if self._is_timed:
                job.follower.read()
                self._drop_start_up()
                self._latest = self._handed_over(self._found.run())
                notes = [_MAY_BE_START_UP] * (self._is_in_doubt() and job.exit_code() is None)
        except Exception as error:
            self._note_failure(error)
        run = self._latest or self._without_experiments()
        assert run.diagnosis is not None
        # A job that was stopped has no exit code of its own.
        ending = job.notes() if self._is_timed or not self._request.stops else []
        notes = [*ending, *self._notes, *notes, *run.diagnosis.notes]
        is_done = not self._is_timed or any(each.after for each in self._loops)
        return replace(
            run,
            interrupted=job.interrupted and job.exit_code() is not None and not is_done,
            diagnosis=replace(run.diagnosis, notes=list(dict.fromkeys(notes))),
        )

    def _handed_over(self, run: Run) -> Run:
        assert run.diagnosis is not None
        found = [each.investigation for each in self._loops if each.investigation]
        changed = next((each.changed for each in reversed(found) if each.results()), [])
        others = [track.facts.tunables for track in changed[1:]]
        return replace(run, diagnosis=self.handover.finish(run.diagnosis, others))

    def _follow_loops(self, report: Callable[[Run, bool], None]) -> None:
        stops, observer, has_news = self._request.stops, self._request.observer, False
        has_told_of_no_loop = has_told_of_waiting = False
        while self.job.exit_code() is None:
            self._pause()
            if self.job.lacks_its_named_loader or self._is_in_its_first_evaluation():
                if self.job.follower.tracks and not has_told_of_waiting:
                    has_told_of_waiting = True
                    observer.phase("waiting for the loader that --loader names; the job goes on")
                continue
            # The last report waits for any loop that matters more. Others come as soon as they can.
            is_due = stops if has_news else time.perf_counter() > self._looked_at + LOOK_SECONDS
            if is_due or not self._loops:
                if subject := self._look():
                    has_news |= self._investigate(subject)
                    continue
                if self._loops and stops and not self._is_worth_a_wait():
                    break
            if not (self._loops or has_told_of_no_loop) and (track := self._untimeable()):
                # What cannot be timed may be start-up too, and cannot be ended between two steps.
                if stops and not track.facts.unobserved:
                    break
                has_news = has_told_of_no_loop = True
            has_news &= bool(self._loops) or has_told_of_no_loop
            if has_news and self.job.exit_code() is None:
                has_news, is_last = False, self._is_too_quick()
                self._notes += [_NO_MORE_TIMING] * is_last
                report(self.run(), True)
                why = " in spite of --stop, until it is seen to train" if stops else ""
                observer.phase(f"the job goes on{why}, and is reported on again at its end")
                if is_last:
                    self._release()
                    return
        if stops and self.job.exit_code() is None:
            self._notes += [_MAY_BE_START_UP] * self._is_in_doubt()
            report(self.run(), False)
            self._release()

    def _release(self) -> None:
        self._is_timed = False
        self._listener.close()
        self.job.release(self._request.stops)

    def _note_failure(self, error: Exception) -> None:
        _log.debug("The diagnosis of a job failed.", exc_info=error)
        note = f"feedrate itself failed with {error!r}, so this report may be incomplete."
        self._notes += [note] * (note not in self._notes)

    def _without_experiments(self) -> Run:
        return self._loops[0].subject.run if self._loops else self._found.watched()

    # Which loop, and when

    def _pause(self) -> None:
        self.job.pause()
        self.job.follower.read_if_due()
        held_job.turn_away(self._listener)
        for loop in (each for each in self._loops if not each.after):
            first = loop.subject.loaders[0]
            # The last wait for an order is a part of the next item's.
            if first.items > (loop.released_at_item or 0) + 1:
                loop.after = self._found.reading(first)

    def _look(self) -> Subject | None:
        """For the first loop that is steady, and later for one that loses more."""
        job, self._looked_at = self.job, time.perf_counter()
        job.follower.read()
        job.follower.meters.read_counters()
        self._drop_start_up()
        if not (found := account(job.follower.tracks, job.began)):
            return None
        main: Track | None = found.main
        if self._loops:
            latest = self._loops[-1]
            if (
                latest.has_a_proof
                or len(self._loops) == MOST_LOOPS
                or self._request.is_about_a_copy
            ):
                return None
            # The account bills the experiments to the loaders that they were made on.
            if (
                any(main in each.results for each in self._loops)
                or found.main_share <= INPUT_BOUND_SHARE
            ):
                main = self._found.costliest_other(self._found.shares(latest))
        if main is None:
            return None
        known = {track for each in self._loops for track in each.results}
        loaders = (
            [each for each in found.together if each not in known] if main is found.main else [main]
        )
        since = max(end_of_start_up(found, job.began), self._let_go_at.get(main, 0.0))
        pace = job_blocks.pace_of(loaders, since)
        if not (pace and self._is_known(pace)):
            return None
        watched = self._found.result_of(main)
        return Subject(main=main, pace=pace, watched=watched, run=self._found.watched())

    def _is_known(self, pace: Pace) -> bool:
        seconds = pace.iterations * pace.iteration_seconds
        if seconds >= PATIENCE_SECONDS:
            return True
        if self._may_be_start_up(list(pace.shares), pace.wait_share):
            return False
        if seconds < CYCLE_SECONDS and step_cycle.may_be_in_a_cycle(
            pace.steps, pace.iteration_seconds
        ):
            return False
        return any(pace.iterations >= fewest and seconds >= least for fewest, least in ENOUGH)

    def _is_in_its_first_evaluation(self) -> bool:
        """Whether the named loader has been examined in a validation that is still under way.

        A part of one against a whole epoch of training would understate what it loses.
        """
        if not self._loops or not (main := self._loops[-1].subject.main).facts.is_named:
            return False
        tracks = track_roles.training(self.job.follower.tracks)
        trained = [each.latest(AT) for each in tracks if each.facts.pid == main.facts.pid]
        is_latest = bool(trained) and main.latest(AT) > max(trained)
        return main.facts.evaluating and not main.timeline.epochs and is_latest

    def _untimeable(self) -> Track | None:
        """The main loader, if it has long been in use in a way that gives no steps to time."""
        main = track_roles.main_track(self.job.follower.tracks)
        if not main or time.perf_counter() < main.facts.began_at + watched_job.PATIENCE_SECONDS:
            return None
        return main if self._found.result_of(main).unobserved == "untimed" else None

    def _is_too_quick(self) -> bool:
        if not self._loops or self._loops[-1].has_adopted or self._is_in_doubt():
            return False
        latest = self._loops[-1]
        has_room = not latest.has_a_proof and len(self._loops) < MOST_LOOPS
        if has_room and self._found.costliest_other(self._found.shares(latest)):
            return False
        return self._loops[0].subject.pace.iteration_seconds < LEAST_TIMED_ITERATION_SECONDS

    # A pass over the data before training

    def _first_training_pass(self, track: Track) -> start_up.Pass | None:
        own = [each for each in self.job.follower.tracks if each.facts.pid == track.facts.pid]
        return start_up.first_training_pass(
            [each for each in own if each.items and each.facts.thread == track.facts.thread]
        )

    def _may_be_start_up(self, loaders: list[Track], stall_share: float) -> bool:
        first = self._first_training_pass(loaders[0])
        if not first or first.track not in loaders or first.track.passes > MOST_START_UP_PASSES:
            return False
        is_light = stall_share > 1 - LEAST_STEP_SHARE
        return first.is_evaluation or (is_light and not first.track.facts.trained_at)

    def _is_in_doubt(self) -> bool:
        """Whether the first loop may still turn out to be start-up."""
        if not self._loops:
            return False
        subject, cost = self._loops[0].subject, self._loops[0].disturbance.cost
        return self._may_be_start_up(
            subject.loaders, cost.stall_share if cost else subject.pace.wait_share
        )

    def _is_worth_a_wait(self) -> bool:
        """Whether training may soon follow the first loop. One without an end is the job itself."""
        found = self._loops[0].investigation
        steps = found.bench.blocks.epoch_steps if found and found.bench else None
        seconds = (steps or math.inf) * self._loops[0].subject.pace.iteration_seconds
        return self._is_in_doubt() and seconds <= LONGEST_START_UP_SECONDS

    def _was_start_up(self, loop: Loop) -> bool:
        first = self._first_training_pass(loop.subject.main)
        return bool(first and first.began_at > loop.began_at)

    def _drop_start_up(self) -> None:
        if any(map(self._was_start_up, self._loops)):
            self._loops[:] = [each for each in self._loops if not self._was_start_up(each)]
            self._request.observer.phase("that loop was only start-up, and does not count")

    # Holding the job

    def _investigate(self, subject: Subject) -> bool:
        """Whether there is something to report."""
        job, found, first = self.job, self._found, subject.loaders[0]
        if not (before := found.reading(first)):
            return False
        if subject.main in self._let_go_at:  # then none of its training counts as it came
            before = Reading(defaultdict(float), before.until, dict.fromkeys(before.items, 0.0))
        peers = {
            peer
            for each in subject.loaders
            for peer in track_roles.peers(each, job.follower.tracks)
        }
        results = {track: found.result_of(track) for track in peers}
        loop = Loop(subject=subject, began_at=time.perf_counter(), results=results, before=before)
        self._loops.append(loop)
        try:
            self._hold(loop)
        except JobEndedError:
            self._await_the_end()
            was_short = not (job.exit_code() or job.interrupted or loop.has_a_proof)
            remedy = " A proof needs a few hundred steps, or a dozen short epochs." * was_short
            loop.notes.append(f"The job ended before the experiments did.{remedy}")
        except UsageError as error:
            self.error = error
        except (NotHeldError, RefusedError, FeedrateError) as error:
            loop.notes.append(f"The experiments were cut short, as {str(error).rstrip('.')}.")
        except Exception as error:
            self._note_failure(error)
        if job.interrupted:
            self._await_the_end()
        job.follower.read()
        loop.released_at_item = first.items
        if self._was_start_up(loop):
            self._let_go_at |= dict.fromkeys(results, time.perf_counter())
        self._drop_start_up()
        return loop in self._loops

    def _await_the_end(self) -> None:
        """So that a job that is ending gets one report. A launcher outlasts its ranks a little."""
        deadline = time.perf_counter() + LAUNCHER_SECONDS
        while self.job.exit_code() is None and time.perf_counter() < deadline:
            self.job.pause()

    def _hold(self, loop: Loop) -> None:
        subject, found = loop.subject, self._found
        if subject.main.facts.background:
            raise NotHeldError("a background thread fetches its items, and sees no step end")
        if subject.watched.rate is None:
            raise NotHeldError("its loader gave too few items in a row")

        def loop_share() -> float:
            self.job.follower.read()
            return found.shares(loop).loop_share(loop.disturbance)

        held = HeldJob(self.job, self._listener, subject.loaders, partial(self._check, loop))
        loop.waits = held.waits
        try:
            held.hold(subject.pace.iteration_seconds)
            loop.investigation = JobInvestigation(held, subject, self._request, found.tracer)
            loop.investigation.run(loop_share)
        finally:
            held.release()

    def _check(self, loop: Loop) -> None:
        """While the job is waited for, which is also when it may leave the loop for good."""
        if (now := time.perf_counter()) < self._checked_at + CHECK_SECONDS:
            return
        self._checked_at, first = now, loop.subject.loaders[0]
        self.job.follower.read()
        if self._was_start_up(loop):
            raise NotHeldError("the loop was only start-up")
        trained_until = max(
            (each.latest(AT) for each in self.job.follower.tracks if each.facts.trained_at),
            default=0.0,
        )
        is_replaced = first.facts.trained_at and trained_until > first.latest(AT) + REPLACED_SECONDS
        if not first.waiting_seconds and (is_replaced or now > first.latest(AT) + ABSENCE_SECONDS):
            raise NotHeldError("the job did not come back to the loader")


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
