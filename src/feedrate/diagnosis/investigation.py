"""One diagnosis from start to end: the verdict, the stages, the causes, the fix and its proof."""

from dataclasses import replace

from feedrate.agent.case import Case
from feedrate.agent.messages import Ready
from feedrate.agent.profile import Profile
from feedrate.diagnosis import findings
from feedrate.diagnosis.baseline import Baseline
from feedrate.diagnosis.bench import CopyBench, Pairs
from feedrate.diagnosis.candidates import Candidate, ranked
from feedrate.diagnosis.causes.table import candidates_in
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.follow_ups import follow_up
from feedrate.diagnosis.pipeline_profile import PROFILE_SHARE, profile_without_workers, take_profile
from feedrate.diagnosis.proof import Experiments
from feedrate.diagnosis.record_check import RecordCheck
from feedrate.diagnosis.trials import Question, Trials
from feedrate.diagnosis.what_if import (
    SECOND_LOOK_SHARE,
    SHORT_PROFILE_SHARE,
    WhatIfs,
)
from feedrate.model.comparison import Comparison
from feedrate.model.diagnosis import Diagnosis, Finding, verdict_of
from feedrate.model.result import Result
from feedrate.runners.runner import Runner
from feedrate.timing.observer import Observer

# With no limit given, a fix may take this much of the memory that there is. The model needs some.
MEMORY_SHARE = 0.8


class Investigation:
    """Whatever has been found can be read at any time, also after Ctrl-C."""

    def __init__(self, case: Case, question: Question, runner: Runner, observer: Observer) -> None:
        self._question = question
        self._trials = Trials(case, question.budget_seconds, runner, observer)
        self._baseline = Baseline(self._trials, question)
        self._evidence: Evidence | None = None
        self._candidates: list[Candidate] = []
        self._experiments: Experiments | None = None
        self._what_ifs: WhatIfs | None = None

    def run(self) -> None:
        trials, baseline = self._trials, self._baseline
        trials.observer.phase("measuring the pipeline as it is")
        baseline.run()
        repetition, result = baseline.repetition, baseline.result()
        assert repetition is not None
        assert result is not None

        trials.observer.phase("looking inside")
        if result.rate is None:
            self._explain_failure(result)
            return
        result = replace(result, epoch_records=baseline.epoch_records)
        # No profile lasts until a pause that comes only later, so its causes would be wrong ones.
        is_tuning = (
            verdict_of(result.stall_share) != "not-input-bound" and not baseline.waits_only_later
        )
        share = PROFILE_SHARE if is_tuning else SHORT_PROFILE_SHARE
        evidence = self._gather(take_profile(trials, self._question, result, share), result)
        check = RecordCheck(trials, evidence.epoch_seconds, self._question.is_isolated)
        for known in follow_up(evidence, trials, check, self._question, is_tuning):
            evidence = self._evidence = known
        self._candidates = candidates_to_try(evidence, is_tuning)
        if self._question.most_memory_bytes and result.peak_memory_bytes is None:
            baseline.notes.append("Memory was not measured, so --max-memory was not checked.")
        most_bytes = self._question.most_memory_bytes or MEMORY_SHARE * evidence.memory_bytes
        bench = CopyBench(trials, repetition)
        bench.kept_seconds = SECOND_LOOK_SHARE * trials.budget_seconds
        self._experiments = Experiments(bench, evidence, check, most_bytes)
        if is_tuning:
            self._what_ifs = WhatIfs(trials, self._question, evidence, self._candidates, repetition)
            self._what_ifs.before_the_search()
        trials.observer.phase("trying fixes")
        self._experiments.run(self._candidates)
        if self._what_ifs:
            self._what_ifs.after_the_search(self._experiments)
        if not (self._proofs or (self._what_ifs and self._what_ifs.baseline)):
            baseline.add_trials()

    def _gather(self, profile: Profile, result: Result) -> Evidence:
        question = self._question
        self._evidence = Evidence(
            profile=profile,
            result=result,
            machine=question.machine,
            dataset=question.dataset,
            has_a_file_per_record=question.has_a_file_per_record,
            has_real_step=self._trials.case.step is not None,
        )
        return self._evidence

    def _explain_failure(self, result: Result) -> None:
        if not self._question.dataset and (profile := profile_without_workers(self._trials)):
            found = candidates_in(self._gather(profile, result), is_tuning=False)
            self._candidates = [each for each in found if each.nature == "fault"]

    @property
    def case(self) -> Case:
        """With the step that its trials emulated."""
        return self._trials.case

    @property
    def ready(self) -> Ready | None:
        repetition = self._baseline.repetition
        return repetition.recordings[0].ready if repetition and repetition.recordings else None

    def results(self) -> list[Result]:
        """The baseline first, then each fix that went to a proof, then what served the verdict."""
        fixed = [pairs.results()[1] for pairs in self._proofs]
        baseline = self._baseline_result()
        return [*([baseline] if baseline else []), *fixed, *self._baseline.others]

    def comparisons(self) -> list[Comparison]:
        return [pairs.comparison() for pairs in self._proofs]

    def diagnosis(self) -> Diagnosis:
        baseline, evidence, experiments = self._baseline_result(), self._evidence, self._experiments
        stall_share = baseline.stall_share if baseline else None
        return Diagnosis(
            verdict=verdict_of(stall_share),
            stall_share=stall_share,
            step_seconds=self._baseline.step_seconds,
            accelerators=self._question.accelerators,
            accelerators_fed=self._baseline.accelerators_fed,
            stages=findings.stages(evidence) if evidence else [],
            findings=self._findings(evidence) if evidence else [],
            tried=experiments.tried if experiments else [],
            notes=[
                *self._baseline.notes,
                *(evidence.profile.blind_spots if evidence else ()),
                *(experiments.notes if experiments else ()),
                *(self._what_ifs.notes if self._what_ifs else ()),
            ],
        )

    @property
    def _proofs(self) -> list[Pairs]:
        return self._experiments.proofs if self._experiments else []

    def _findings(self, evidence: Evidence) -> list[Finding]:
        if not (experiments := self._experiments):
            return [findings.unproven(each) for each in self._candidates]
        # A gain ends at the ceiling that the verdict states.
        stall_share = (self._baseline_result() or evidence.result).stall_share
        evidence = replace(evidence, result=replace(evidence.result, stall_share=stall_share))
        candidates = self._what_ifs.candidates if self._what_ifs else self._candidates
        if verdict_of(stall_share) == "not-input-bound":  # as later trials may have shown
            candidates = [each for each in candidates if not each.is_about_speed]
        return findings.after_experiments(
            candidates, evidence, experiments.outcomes, experiments.tried
        )

    def _baseline_result(self) -> Result | None:
        """Paired trials are more, and ran beside a gain's. They must not undo the verdict."""
        first = self._baseline.result()
        paired = self._what_ifs.baseline if self._what_ifs else None
        paired = self._proofs[0].results()[0] if self._proofs else paired
        if not (first and paired) or self._trials.ceiling:
            return first
        agrees = verdict_of(paired.stall_share) == verdict_of(first.stall_share)
        is_better = paired.rate and agrees and len(paired.trials) > len(first.trials)
        return paired if is_better else first


def candidates_to_try(evidence: Evidence, is_tuning: bool) -> list[Candidate]:
    found = candidates_in(evidence, is_tuning)
    if evidence.copies:  # no setting is worth proving on wrong data, but slow work will stay slow
        found = [
            replace(each, fixes=())
            for each in found
            if not each.is_about_speed
            or (each.nature in ("work", "waste") and not each.needs_proof)
        ]
    # A small cause may be what is left to fix once a large one is gone.
    return ranked(found, kept={each.cause for each in found})
