"""What is reported: the stages, and the candidates as the experiments leave them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from feedrate.agent.profile import Tunable
from feedrate.diagnosis.candidates import Candidate, ranked
from feedrate.diagnosis.causes import no_overlap
from feedrate.diagnosis.causes.table import candidates_in
from feedrate.diagnosis.evidence import Evidence, field_stage_name
from feedrate.diagnosis.fixes import Change
from feedrate.diagnosis.handover.drafts import Draft
from feedrate.diagnosis.last_resort import last_resort
from feedrate.diagnosis.search import LEAST_GAIN, Outcome
from feedrate.model.diagnosis import Attempt, Diagnosis, Finding, Stage, Verdict, verdict_of
from feedrate.model.result import Estimate, Result

# What only an experiment could settle is mentioned without one if it would explain this much.
LEAST_GUESSED_SHARE = 0.4
_REWRITES = {"cache", "batch-first", "shuffle-first", "library-switch", "once"}


def stages(evidence: Evidence) -> list[Stage]:
    profile = evidence.profile
    named = [(stage.name, stage) for stage in profile.stages]
    # A field's cost is part of the stages' costs, and is given as a share of the same whole.
    named += [(field_stage_name(stage), stage) for stage in profile.fields]
    return [
        Stage(
            name=name,
            where=stage.where,
            share=min(evidence.share(stage), 1.0) if evidence.total_seconds else None,
            cpu_seconds=stage.cpu_seconds,
            core_wait_seconds=stage.core_wait_seconds,
            gil_wait_seconds=stage.gil_wait_seconds,
            blocked_seconds=stage.blocked_seconds,
            opaque=stage.opaque,
        )
        for name, stage in named
    ]


def standing(
    candidates: Sequence[Candidate],
    evidence: Evidence,
    outcomes: Mapping[str, Outcome],
    tried: Sequence[Attempt],
) -> list[Candidate]:
    """In their order, without those that were refuted. `outcomes` are by cause."""
    outcomes = defaultdict(Outcome, outcomes)
    found = [
        _as_shown(each, outcomes[each.cause], evidence)
        for each in candidates
        if not each.behind and _stands(each, outcomes[each.cause], tried)
    ]
    helped = {cause for cause, outcome in outcomes.items() if outcome.change}
    return ranked(found, kept=helped)


def after_experiments(
    candidates: Sequence[Candidate],
    evidence: Evidence,
    outcomes: Mapping[str, Outcome],
    tried: Sequence[Attempt],
) -> list[Finding]:
    found: list[Finding] = []
    candidates = [no_overlap.restated(each, evidence) for each in candidates]
    for candidate in standing(candidates, evidence, outcomes, tried):
        outcome = outcomes.get(candidate.cause, Outcome())
        what_if = candidate.what_if and capped(candidate.what_if, evidence.result)
        finding = _with_outcome(unproven(replace(candidate, what_if=what_if)), outcome, evidence)
        if not (outcome.change or outcome.is_refuted):
            finding = _with_a_setting(finding, candidate, evidence, tried)
        # Below a fix that ends the waiting, untried ways to the same end are only noise.
        if finding.proof or candidate.nature == "hazard" or not any(map(_ends_waiting, found)):
            found.append(finding)
    named = {each.cause for each in found}
    hidden = (each for each in candidates if each.behind in named)
    return found + [
        unproven(e) for e in hidden if not e.what_if or e.what_if.value > 1 + LEAST_GAIN
    ]


def _stands(candidate: Candidate, outcome: Outcome, tried: Sequence[Attempt]) -> bool:
    if candidate.is_unseen:
        return bool(outcome.proven)
    if outcome.change:
        return True
    refused = [each.settings.items() for each in tried if each.outcome == "changed-data"]
    if any(
        own.kinds == {"once"} and own.settings.items() <= each
        for own in candidate.changes
        for each in refused
    ):
        return False  # its result was not the same after all
    if not candidate.needs_proof:
        return True
    is_large_pause = candidate.nature == "pause" and candidate.share >= LEAST_GUESSED_SHARE
    if outcome.is_refuted or not (candidate.nature == "relief" or is_large_pause):
        return False
    # Idle cores are a fact, also where the only way to use them would harm the records. A cache
    # that would harm them shows that the work is not the same each time.
    tried = [each for each in tried if each.outcome == "unconfirmed" or not candidate.needs_cache]
    refused = [each.settings.items() for each in tried if each.outcome != "no-gain"]
    was_refused = any(own.settings.items() <= each for own in candidate.changes for each in refused)
    return outcome.is_unfinished or was_refused


def _as_shown(candidate: Candidate, outcome: Outcome, evidence: Evidence) -> Candidate:
    """A cause is as large as an experiment has shown it to be, where one has."""
    if candidate.nature == "relief" or candidate.is_last_touch:
        return candidate
    if candidate.what_if and candidate.what_if.low:
        return replace(candidate, share=evidence.share_of_gain(candidate.what_if.value))
    if not outcome.change:
        return candidate
    return replace(candidate, share=max(candidate.share, evidence.share_of_gain(outcome.gain)))


def capped(gain: Estimate, result: Result) -> Estimate:
    """No fix takes a loop past its step."""
    most = math.inf if result.stall_share is None else 1 / max(1 - result.stall_share, 1e-9)
    scale = min(most / gain.value, 1.0)
    return Estimate(
        scale * gain.value, gain.low and scale * gain.low, gain.high and min(gain.high, most)
    )


def unproven(candidate: Candidate) -> Finding:
    return Finding(
        cause=candidate.cause,
        summary=candidate.summary,
        stage=candidate.stage,
        where=candidate.where,
        call=candidate.call,
        evidence=candidate.evidence,
        fix=candidate.advice,
        fix_where=candidate.where,
        what_if=candidate.what_if,
        behind=candidate.behind,
    )


def _with_a_setting(
    finding: Finding, candidate: Candidate, evidence: Evidence, tried: Sequence[Attempt] = ()
) -> Finding:
    """The change that would have been tried first, unless one of its settings has had its turn."""
    change = _first_change(candidate)
    if not change or any(change.settings.keys() & each.settings.keys() for each in tried):
        return finding
    return Draft.of(finding, change, change, evidence.profile.tunables)


def _first_change(candidate: Candidate) -> Change | None:
    """Only comparing the records shows that a cache or a rewrite would be right."""
    firsts = (fix.changes[fix.first] for fix in candidate.fixes)
    return next((each for each in firsts if each.edits and not each.kinds & _REWRITES), None)


def _with_outcome(finding: Finding, outcome: Outcome, evidence: Evidence) -> Finding:
    """Only a change whose records were checked is ever handed over, proven or not."""
    if not (own := outcome.change):
        return finding
    if not outcome.proven:
        finding = replace(finding, fix=own.code, fix_where=own.where, settings=own.settings)
        return Draft.of(finding, own, own, evidence.profile.tunables)
    whole, proof = outcome.proven
    # A later candidate's fix may have taken the same setting further.
    shown = own if own.settings.items() <= whole.settings.items() else whole
    finding = replace(
        finding,
        fix=shown.code,
        fix_where=shown.where,
        settings=whole.settings,
        proof=proof,
        what_if=None,
    )
    return Draft.of(finding, shown, whole, evidence.profile.tunables)


def _ends_waiting(finding: Finding) -> bool:
    return bool(finding.proof and verdict_of(finding.proof.stall_share) == "not-input-bound")


def diagnose_unproven(
    evidence: Evidence, verdict: Verdict | None = None, tunables: Sequence[Tunable] = ()
) -> Diagnosis:
    """From evidence alone, where nothing can be tried, as for a loader that was only watched.

    `verdict` is the whole job's, where that has other loaders too. `tunables` are those of a
    watched loader. They name a finding's setting, and have no part in which causes are found.
    """
    result = evidence.result
    verdict = verdict or verdict_of(result.stall_share)
    likely = [
        each
        for each in candidates_in(evidence, is_tuning=verdict != "not-input-bound")
        # Only comparing two epochs shows that a cache would be right.
        if not each.needs_cache and (not each.needs_proof or each.share >= LEAST_GUESSED_SHARE)
    ]
    if waits_only_between_epochs(result):
        likely = [each for each in likely if each.is_between_epochs or not each.is_about_speed]
    elif verdict == "input-bound" and not any(each.is_about_speed for each in ranked(likely)):
        likely += filter(None, [last_resort(evidence)])
    profile = evidence.profile
    tunable = replace(evidence, profile=replace(profile, tunables=[*profile.tunables, *tunables]))
    with_fixes = {each.cause: each for each in candidates_in(tunable, is_tuning=True)}
    return Diagnosis(
        verdict=verdict,
        stall_share=result.stall_share,
        step_seconds=result.step_seconds,
        stages=stages(evidence),
        findings=[
            _with_a_setting(unproven(each), with_fixes.get(each.cause, each), tunable)
            for each in ranked(likely)
        ],
        notes=list(evidence.profile.blind_spots),
    )


def waits_only_between_epochs(result: Result) -> bool:
    """The stages then keep up with the step, however costly they are."""
    restart_share = result.loop.restart_share if result.loop else None
    if not restart_share or result.stall_share is None:
        return False
    if restart_share < result.stall_share / 2:  # one of several loaders, which each lose little
        return False
    within_share = (result.stall_share - restart_share) / max(1 - restart_share, 1e-9)
    return verdict_of(within_share) == "not-input-bound"
