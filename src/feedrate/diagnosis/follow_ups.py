"""The trials that follow a profile, each of which adds to the evidence what no profile can show."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, TypeAlias

from feedrate.agent.calls import shortcuts
from feedrate.agent.calls.survey import SurveyTask
from feedrate.agent.errors import FeedrateError
from feedrate.agent.profiler.growth_task import Growth, GrowthTask
from feedrate.agent.record_check.digest_task import DigestTask
from feedrate.agent.settings import REPLAY, Settings
from feedrate.diagnosis import digests, record_faults
from feedrate.diagnosis.causes import heavy_field
from feedrate.diagnosis.causes.memory_growth import is_beyond_settling
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.fixes import Change
from feedrate.diagnosis.record_check import RecordCheck, Same
from feedrate.diagnosis.trials import Question, Trials, UnansweredError

# What a job's loop does with the records. Of a source, that is unknown.
Use: TypeAlias = Literal["training", "evaluation", "unknown"]

# Shares of the budget: how long memory is followed, which is 8 s by default and twice the profile,
# and the most that this may take with starting up.
GROWTH_SHARE = 0.15
MOST_GROWTH_SHARE = 0.3
# The same for a survey of the calls, which is 1 s by default.
SURVEY_SHARE = 0.018
MOST_SURVEY_SHARE = 0.15


def follow_up(
    evidence: Evidence,
    trials: Trials,
    check: RecordCheck,
    question: Question,
    is_tuning: bool,
    use: Use = "unknown",
) -> Iterator[Evidence]:
    """All that is known after each of them, so that Ctrl-C or a job's end loses none."""
    yield (evidence := _with_copies(evidence, check))
    if use != "evaluation":
        yield (evidence := _with_frozen(evidence, check, use == "training"))
    yield (evidence := with_growth(evidence, trials))
    if is_tuning:
        yield (evidence := with_calls(evidence, trials, question))
        yield with_unused(evidence, check)


def _with_copies(evidence: Evidence, check: RecordCheck) -> Evidence:
    try:
        return replace(evidence, copies=record_faults.copies(check, evidence.profile))
    except UnansweredError as error:
        return _blind(evidence, f"Whether workers repeat records is unknown: {error}.")


def _with_frozen(evidence: Evidence, check: RecordCheck, is_training: bool) -> Evidence:
    try:
        return replace(evidence, frozen=record_faults.frozen(check, evidence.profile, is_training))
    except UnansweredError as error:
        return _blind(evidence, f"Whether random values repeat is unknown: {error}.")


def with_growth(evidence: Evidence, trials: Trials) -> Evidence:
    """Whether memory that grew in the profile goes on growing in a trial that runs for longer."""
    profile = evidence.profile
    if not is_beyond_settling(profile.growth_bytes_per_record, profile.records, profile):
        return evidence
    task = GrowthTask(
        min(trials.seconds(GROWTH_SHARE), trials.left_seconds / 2), 2 * profile.records
    )
    try:
        growth: Growth | None = trials.ask({}, task, MOST_GROWTH_SHARE)
        reason = "too few items came"
    except UnansweredError as error:
        growth, reason = None, str(error)
    if growth:
        return replace(evidence, growth=growth)
    return _blind(evidence, f"Memory grew at first, and whether that goes on is unknown: {reason}.")


def with_calls(evidence: Evidence, trials: Trials, question: Question) -> Evidence:
    """The survey rewrites functions, so it needs a process of its own."""
    profile = evidence.profile
    if not (question.is_isolated and profile.users_files):
        return evidence
    # Its one worker has to make two items, or what changes with each batch would seem constant.
    items = 2 * max(profile.workers, 1) + 1
    seconds, most_seconds = trials.seconds(SURVEY_SHARE), trials.seconds(MOST_SURVEY_SHARE / 2)
    task = SurveyTask(tuple(profile.users_files), seconds, items, most_seconds)
    try:
        return replace(evidence, calls=trials.ask({}, task, MOST_SURVEY_SHARE))
    except UnansweredError as error:
        return _blind(evidence, f"Single calls were not looked at, as that trial failed: {error}.")


def with_unused(evidence: Evidence, check: RecordCheck) -> Evidence:
    """Whether the records stay the same when a costly call always gives its first result."""
    if not (call := heavy_field.suspect(evidence)):
        return evidence
    stuck: Settings = {REPLAY: shortcuts.replay_value([call], most_results=1)}
    # A result that is used mostly shows in the first item, which spares comparing two epochs.
    task = DigestTask(0, 0.0, epochs=1, most_items=1)
    with contextlib.suppress(UnansweredError, FeedrateError):
        own, other = (check.trials.ask(each, task, MOST_SURVEY_SHARE / 2) for each in ({}, stuck))
        if digests.match(own, other) == "identical":
            judged = check.judge(Change(stuck))
            if isinstance(judged, Same) and judged.data != "other-randomness":
                return replace(evidence, unused=call)
    return evidence


def _blind(evidence: Evidence, note: str) -> Evidence:
    profile = evidence.profile
    return replace(evidence, profile=replace(profile, blind_spots=[*profile.blind_spots, note]))
