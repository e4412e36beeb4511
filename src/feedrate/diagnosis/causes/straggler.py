"""Finished work queues behind a rare slow piece."""

from statistics import median

from feedrate.diagnosis import remedies
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.suspect import Suspect
from feedrate.model import figures

# A piece of work is slow at this many times the usual.
SLOW_FACTOR = 4.0
# If more are slow, they are the rule.
MOST_SLOW_SHARE = 0.3
LEAST_TIME_SHARE = 0.35
LEAST_IDLE_SHARE = 0.15
FEWEST_TASKS = 12


def suspect(evidence: Evidence) -> Suspect | None:
    profile = evidence.profile
    tasks = profile.task_seconds
    stage = evidence.top(lambda each: evidence.share(each) * (each.parallelism > 1))
    if len(tasks) < FEWEST_TASKS or not (profile.ordered and stage and stage.parallelism > 1):
        return None
    usual = median(tasks)
    slow = [seconds for seconds in tasks if seconds > SLOW_FACTOR * usual]
    share = sum(slow) / sum(tasks) if slow else 0.0
    # Each worker's first piece may be slow for another reason: it is starting.
    if not 2 <= len(slow) <= MOST_SLOW_SHARE * len(tasks) or share < LEAST_TIME_SHARE:
        return None
    # Workers also look idle, and their tasks uneven, while the hand-over has their cores.
    if (profile.idle_share or 0.0) < LEAST_IDLE_SHARE or stage.role == "hand-over":
        return None
    deeper = remedies.counts(evidence, "prefetch", [8, 32]) if profile.workers else ()
    return Suspect(
        cause="straggler",
        nature="pause",
        share=share,
        summary="Finished items queue behind a rare slow one.",
        evidence=(
            f"{len(slow)} of {len(tasks)} took about {figures.duration(median(slow))} against the "
            f"usual {figures.duration(usual)}, and the workers were idle "
            f"{figures.share(profile.idle_share or 0.0)} of the time."
        ),
        advice="Deliver items as they are ready, prefetch deeper, or mend the slow records.",
        stage=stage.name,
        where=stage.where,
        remedies=(*deeper, *remedies.switches(evidence, "unordered")),
    )
