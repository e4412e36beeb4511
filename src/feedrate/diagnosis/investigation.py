"""One diagnosis from start to end: the verdict, the stages, the causes, the fix and its proof."""

from dataclasses import replace

from feedrate.agent.case import Case
from feedrate.agent.messages import Ready
from feedrate.diagnosis import findings, gathering, ranking
from feedrate.diagnosis.baseline import Baseline
from feedrate.diagnosis.brief import Brief
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.lab import Lab
from feedrate.diagnosis.sameness import Checker
from feedrate.diagnosis.suspect import Suspect
from feedrate.diagnosis.treatment import Treatment
from feedrate.model.comparison import Comparison
from feedrate.model.diagnosis import Diagnosis, verdict_of
from feedrate.model.result import Result
from feedrate.runners.runner import Runner
from feedrate.timing.observer import Observer

# With no limit given, a fix may take this much of the memory that there is.
MEMORY_SHARE = 0.8
BASELINE_TRIALS = 4


class Investigation:
    """Whatever has been found can be read at any time, also after Ctrl-C."""

    def __init__(self, case: Case, brief: Brief, runner: Runner, observer: Observer) -> None:
        self._brief = brief
        self._lab = Lab(case, brief.budget_seconds, runner, observer)
        self._baseline = Baseline(self._lab, brief)
        self._evidence: Evidence | None = None
        self._suspects: list[Suspect] = []
        self._treatment: Treatment | None = None

    def run(self) -> None:
        lab, brief = self._lab, self._brief
        lab.observer.phase("measuring the pipeline as it is")
        self._baseline.run()
        repetition, result = self._baseline.repetition, self._baseline.result()
        assert repetition is not None
        assert result is not None
        lab.observer.phase("looking inside")
        if result.rate is None:
            self._evidence = None if brief.dataset else gathering.after_failure(lab, brief, result)
            found = ranking.suspects(self._evidence, is_tuning=False) if self._evidence else []
            self._suspects = [each for each in found if each.nature == "fault"]
            return
        known = replace(result, epoch_records=self._baseline.epoch_records)
        evidence = self._evidence = gathering.evidence(lab, brief, known)
        checker = Checker(lab, evidence.epoch_seconds, brief.is_isolated)
        is_tuning = verdict_of(result.stall_share) != "not-input-bound"
        evidence = self._evidence = gathering.with_copies(evidence, checker)
        # The speed of wrong data is of no interest.
        is_tuning = is_tuning and not evidence.copies
        # No profile lasts until such a pause, so its causes would be the wrong ones.
        is_tuning = is_tuning and not self._baseline.waits_only_later
        found = ranking.suspects(evidence, is_tuning)
        # A small cause may be what is left to mend once a large one is gone.
        self._suspects = ranking.ranked(found, kept={each.cause for each in found})
        if brief.most_memory_bytes and result.peak_memory_bytes is None:
            self._baseline.notes.append("Memory was not measured, so --max-memory was not checked.")
        machine = brief.machine
        most_bytes = MEMORY_SHARE * (machine.memory_limit_bytes or machine.memory_bytes)
        self._treatment = Treatment(
            lab, evidence, checker, repetition, brief.most_memory_bytes or most_bytes
        )
        lab.observer.phase("trying fixes")
        self._treatment.run(self._suspects)
        while not self._treatment.pairings and self._can_add_trial():
            repetition.run_trial()

    @property
    def case(self) -> Case:
        """With the step that its trials emulated."""
        return self._lab.case

    @property
    def ready(self) -> Ready | None:
        repetition = self._baseline.repetition
        return repetition.recordings[0].ready if repetition and repetition.recordings else None

    def results(self) -> list[Result]:
        """The baseline first, then each fix that went to a proof, then what served the verdict."""
        pairings = self._treatment.pairings if self._treatment else []
        fixed = [self._lab.with_stall(pairing.results()[1]) for pairing in pairings]
        baseline = self._baseline_result()
        return [*([baseline] if baseline else []), *fixed, *self._baseline.others]

    def comparisons(self) -> list[Comparison]:
        return [each.comparison() for each in self._treatment.pairings] if self._treatment else []

    def diagnosis(self) -> Diagnosis:
        baseline, evidence, treatment = self._baseline_result(), self._evidence, self._treatment
        stall_share = baseline.stall_share if baseline else None
        found = treatment.findings(self._suspects) if treatment else []
        if evidence and not treatment:
            found = [findings.unproven(each, evidence) for each in self._suspects]
        return Diagnosis(
            verdict=verdict_of(stall_share),
            stall_share=stall_share,
            step_seconds=self._baseline.step_seconds,
            accelerators=self._brief.accelerators,
            accelerators_fed=self._baseline.accelerators_fed,
            stages=findings.stages(evidence) if evidence else [],
            findings=found,
            tried=treatment.tried if treatment else [],
            notes=[
                *self._baseline.notes,
                *(evidence.profile.blind_spots if evidence else ()),
                *(treatment.notes if treatment else ()),
            ],
        )

    def _baseline_result(self) -> Result | None:
        """The proof's trials are more, and ran beside the fix's. They must not undo the verdict."""
        first = self._baseline.result()
        if not (first and self._treatment and self._treatment.pairings) or self._lab.ceiling:
            return first
        paired = self._treatment.pairings[0].results()[0]
        agrees = verdict_of(paired.stall_share) == verdict_of(first.stall_share)
        return (
            paired if paired.rate and agrees and len(paired.trials) > len(first.trials) else first
        )

    def _can_add_trial(self) -> bool:
        """For the baseline's interval, where no proof has run it again."""
        repetition = self._baseline.repetition
        assert repetition is not None
        trials = len(repetition.recordings)
        fits = self._lab.left_seconds > repetition.spent_seconds / trials
        return fits and trials < BASELINE_TRIALS and not repetition.done
