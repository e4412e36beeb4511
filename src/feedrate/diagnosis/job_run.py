"""The run of a diagnosed job: what was watched, set right by what its experiments have found."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from feedrate.diagnosis import job_diagnosis, job_shares
from feedrate.diagnosis.job_investigation import BUDGET_SECONDS, JobInvestigation, Request, Subject
from feedrate.diagnosis.job_shares import Disturbance, Reading, Shares
from feedrate.jobs import track_roles
from feedrate.jobs.track import Track
from feedrate.jobs.track_result import loader_option, result_of, untimed_wrapper
from feedrate.jobs.watched_job import WatchedJob
from feedrate.model import figures
from feedrate.model.diagnosis import INPUT_BOUND_SHARE, Adoption, Diagnosis, verdict_of
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.timing import intervals
from feedrate.timing.intervals import DEFAULT_MARGIN
from feedrate.timing.tracer import Tracer

# The accuracy that a job's stall share is held to.
STALL_ERROR = 0.03

_NO_EXPERIMENT = "No experiment was run: the job ended first, or has no loop that can be timed."


@dataclass(eq=False, kw_only=True)
class Loop:
    """One that the job has been held for."""

    subject: Subject
    # When that began, by `perf_counter`.
    began_at: float
    # Of its loaders in every rank, from before then.
    results: dict[Track, Result]
    before: Reading
    after: Reading | None = None
    investigation: JobInvestigation | None = None
    waits: Sequence[tuple[float, float]] = ()
    released_at_item: int | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def disturbance(self) -> Disturbance:
        bench = self.investigation.bench if self.investigation else None
        return Disturbance(
            loaders=self.subject.loaders,
            before=self.before,
            after=self.after,
            cost=bench.cost if bench else None,
            waits=self.waits,
        )

    @property
    def has_a_proof(self) -> bool:
        return bool(self.investigation and self.investigation.proven_settings)

    @property
    def has_adopted(self) -> bool:
        adoption = self.investigation.adoption if self.investigation else None
        return bool(adoption and not adoption.reason)


class JobRun:
    def __init__(self, job: WatchedJob, request: Request) -> None:
        # Without any that has turned out to be a pass over the data before training.
        self.loops: list[Loop] = []
        self.tracer = Tracer(None if request.is_about_a_copy else request.trace, BUDGET_SECONDS)
        self._job, self._request = job, request

    def watched(self) -> Run:
        """With the waits for any experiments in it."""
        job, request = self._job, self._request
        tracks, usage_of = job.follower.tracks, job.follower.meters.usage
        run = job_diagnosis.run_of(
            request.command, request.started, tracks, usage_of, [], job.began
        )
        if not (run.results and run.diagnosis):
            return run
        factor = self._records_factor(run.results[0])
        ranks = [
            replace(each, rate=each.rate and each.rate * factor)
            for each in run.diagnosis.ranks or ()
        ]
        diagnosis = replace(run.diagnosis, ranks=ranks or None)
        return replace(run, results=list(map(self._recounted, run.results)), diagnosis=diagnosis)

    def result_of(self, track: Track) -> Result:
        usage = self._job.follower.meters.usage(track.facts.pid)
        return self._recounted(result_of(track, self._names[track], usage))

    def reading(self, track: Track) -> Reading | None:
        return job_shares.read(track.facts.pid, self._job.follower.tracks, self._job.began)

    def shares(self, loop: Loop) -> Shares:
        """Of the loop's process. Under adopted settings it is another job, which is left out."""
        main = loop.subject.main
        now = (loop.after if loop.has_adopted else None) or self.reading(main) or loop.before
        alike = (each for each in self.loops if each.subject.main.facts.pid == main.facts.pid)
        return Shares(now, [each.disturbance for each in alike])

    def costliest_other(self, shares: Shares) -> Track | None:
        """A loader that has not been looked into, and is worth it."""
        known = {track for each in self.loops for track in each.results}
        others = [
            each for each in track_roles.named(self._job.follower.tracks) if each not in known
        ]
        track = max(others, key=lambda each: shares.lost_to([each]), default=None)
        return track if track and shares.lost_to([track]) > INPUT_BOUND_SHARE else None

    def run(self) -> Run:
        """Without what `WatchedJob.notes` has to say."""
        if not self.loops:
            return self._only_watched()
        # A later loop was taken up as it mattered more, but the job may have ended before its turn.
        timed = [each for each in self.loops if each.investigation and each.investigation.results()]
        loop = timed[-1] if timed else self.loops[0]
        found = loop.investigation
        if found and found.of_a_copy and found.of_a_copy.results():
            diagnosis, results = found.of_a_copy.diagnosis(), found.of_a_copy.results()
            diagnosis = replace(diagnosis, notes=[*found.notes(), *diagnosis.notes])
            comparisons = found.of_a_copy.comparisons()
        else:
            diagnosis, results = self._diagnosis(loop), found.results() if found else []
            comparisons = found.comparisons() if found else []
        notes = [note for each in self.loops for note in each.notes]
        return replace(
            loop.subject.run,
            results=self.tracer.noted([*results, *self._loaders(loop, bool(results))]),
            diagnosis=replace(diagnosis, notes=list(dict.fromkeys([*notes, *diagnosis.notes]))),
            comparisons=comparisons or None,
        )

    @property
    def _names(self) -> dict[Track, str]:
        tracks = self._job.follower.tracks
        return dict(zip(tracks, track_roles.names(tracks), strict=True))

    def _records_factor(self, result: Result) -> float:
        """From the records that the hook has counted to those of `--records-per-item`."""
        records = self._request.case.records_per_item
        if not (records and result.rate and result.items_per_second):
            return 1.0
        return records * result.items_per_second / result.rate.value

    def _recounted(self, result: Result) -> Result:
        if (factor := self._records_factor(result)) == 1 or not result.rate:
            return result
        return replace(
            result,
            rate=intervals.scaled(result.rate, factor),
            records_rule="option",
            epoch_records=result.epoch_records and round(result.epoch_records * factor),
            trials=[],  # which count as the hook did
        )

    def _only_watched(self) -> Run:
        run = self.watched()
        assert run.diagnosis is not None
        notes = [*[_NO_EXPERIMENT] * bool(run.results), *run.diagnosis.notes]
        diagnosis = replace(run.diagnosis, notes=notes)
        return replace(run, results=self.tracer.noted(run.results or []), diagnosis=diagnosis)

    def _loaders(self, loop: Loop, has_a_baseline: bool) -> Iterator[Result]:
        """The main one first. Those that experiments have disturbed are as they were before."""
        names, main = self._names, loop.subject.main
        before = {track: result for each in self.loops for track, result in each.results.items()}
        for track in sorted(names, key=lambda each: each is not main):
            result = before.get(track) or self.result_of(track)
            assert result.loop is not None
            # The baseline bears the main loader's own name.
            name = names[track] + " in the script" * (has_a_baseline and track is main)
            yield replace(result, name=name, loop=replace(result.loop, main=track is main))

    def _diagnosis(self, loop: Loop) -> Diagnosis:
        watched, shares, names = loop.subject.run.diagnosis, self.shares(loop), self._names
        assert watched is not None
        found, disturbance = loop.investigation, loop.disturbance
        measured = next(iter(found.results()), None) if found else None
        verdict = verdict_of(shares.stall_share)
        upper_bound = None if measured else watched.upper_bound
        diagnosis = replace(
            watched,
            # An upper bound can show only that a job is not input-bound.
            verdict="unknown" if upper_bound and verdict == "input-bound" else verdict,
            stall_share=shares.stall_share,
            step_seconds=measured.step_seconds if measured else loop.subject.watched.step_seconds,
            stages=[],
            findings=[],
            # Only the first loop's were read before any experiment.
            ranks=(self.loops[0].subject.run.diagnosis or watched).ranks,
            wall_clock=shares.parts(
                names | {loop.subject.main: measured.name} if measured else names
            ),
            upper_bound=upper_bound,
            notes=list(self._limits(loop, shares)),
        )
        if not found:
            return diagnosis
        is_tuning = shares.stall_share >= DEFAULT_MARGIN or loop.has_adopted
        findings = [shares.scaled(each, disturbance) for each in found.findings(verdict, is_tuning)]
        notes = [*found.notes(), *diagnosis.notes]
        if len(found.changed) > 1 and any(each.settings for each in findings):
            notes.insert(
                0, f"The fix is for each of {', '.join(map(names.__getitem__, found.changed))}."
            )
        return replace(
            diagnosis,
            stages=found.stages(),
            findings=findings,
            tried=[shares.scaled_attempt(each, disturbance) for each in found.tried],
            blocks=found.bench.paired_blocks() if found.bench and measured else None,
            adoption=found.adoption and self._adopted(found.adoption, loop),
            notes=notes,
        )

    def _limits(self, loop: Loop, shares: Shares) -> Iterator[str]:
        """What the figures leave open."""
        found = loop.investigation
        if found and found.bench and found.bench.cost:
            error = found.bench.stall_half_width * shares.loop_share(loop.disturbance)
            if error > STALL_ERROR:
                known = f"{100 * error:.0f} points" if error < 1 else "more than a few points"
                yield f"The blocks were few or uneven: the share lost may be off by {known}."
        if other := self.costliest_other(shares):
            path, _, line = next(iter(other.facts.lines), "FILE:LINE").rpartition(":")
            yield (
                f"{self._names[other]} loses {figures.share(shares.lost_to([other]))} of the time, "
                f"and was not looked into. For that, add {loader_option(path, line)}."
            )
        if found and found.results():  # else the loader's own result comes first, and says so
            yield from (each.message for each in untimed_wrapper(loop.subject.main.facts))
        first = self.loops[0].subject.loaders[0]
        if self._job.exit_code() is None and not first.timeline.epochs:
            yield "No epoch has ended, so a later validation or restart is not counted."
        if self._request.adopts and not (found and found.adoption):
            why = "the experiments ended first" if loop.has_a_proof else "no fix was proven"
            yield f"Nothing was adopted, as {why}."

    def _adopted(self, adoption: Adoption, loop: Loop) -> Adoption:
        main, cost = loop.subject.main, loop.disturbance.cost
        if adoption.reason or not cost:
            return adoption
        if (since := main.facts.adopted_at_item) is None or main.items <= since:
            has_ended = self._job.exit_code() is not None
            return replace(adoption, reason="the job began no further epoch" if has_ended else None)
        speedup = job_shares.gain_since(since, main, loop.subject.pace, cost)
        reason = None if speedup else "no whole epoch has followed"
        return replace(adoption, items=main.items - since, speedup=speedup, reason=reason)
