"""More threads want to run than there are cores for."""

import math

from feedrate.diagnosis import fixes
from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence

# A few more than the cores cost nothing.
LEAST_THREADS_PER_CORE = 1.4
# Sharing a core is no loss in itself, so how much is lost is known only from an experiment.
GUESSED_SHARE = 0.5


def candidate(evidence: Evidence) -> Candidate | None:
    profile, cores = evidence.profile, evidence.cores
    threads = profile.runnable_threads
    if not threads or threads < LEAST_THREADS_PER_CORE * cores:
        return None
    has_pools = (profile.library_threads or 1) > 1
    found = fixes.switches(evidence, "library-threads") if has_pools else ()
    if profile.workers > math.ceil(cores):
        found += fixes.counts(evidence, "processes", [math.ceil(cores)])
    if not (has_pools or profile.workers > math.ceil(cores)):
        return None
    stage = evidence.top(evidence.cpu_share)
    pools = f", with library pools of {profile.library_threads}" if has_pools else ""
    return Candidate(
        cause="oversubscription",
        nature="waste",
        share=GUESSED_SHARE if has_pools else GUESSED_SHARE / 3,
        summary=f"More threads are busy than the {cores:g} usable cores can run.",
        evidence=f"{threads:.1f} threads want a core on average{pools}.",
        advice="Cap the libraries' thread pools at 1 in each worker, and the workers at the cores.",
        stage=stage.name if stage else None,
        where=stage.where if stage else None,
        fixes=found,
        needs_proof=True,
    )
