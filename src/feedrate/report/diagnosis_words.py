"""The sentences of a diagnosis, which every output shares."""

import os
import shlex

from feedrate.agent.settings import Settings
from feedrate.model import figures
from feedrate.model.diagnosis import Attempt, Diagnosis, Finding, Proof, Stage
from feedrate.model.result import Result

_DATA = {
    "identical": "identical records",
    "reordered": "the same records in another order",
    "other-randomness": "the same records with other random values",
}
_OUTCOMES = {
    "no-gain": "no gain",
    "changed-data": "unsafe",
    "too-much-memory": "too much memory",
    "failed": "failed",
    "unconfirmed": "not confirmed",
}


def verdict(diagnosis: Diagnosis, baseline: Result | None) -> str:
    stall_share, step_seconds = diagnosis.stall_share, diagnosis.step_seconds
    if stall_share is None:
        is_measured = baseline and baseline.rate
        return (
            "With no step to feed, the goal is the highest rate." if is_measured else "No verdict."
        )
    length = f" {figures.duration(step_seconds)}" if step_seconds else ""
    count = diagnosis.accelerators or 1
    waits = f"{count} steps of{length} wait" if count > 1 else f"a{length} step waits"
    name = "Input-bound" if diagnosis.verdict == "input-bound" else "Not input-bound"
    return f"{name}: {waits} {figures.share(stall_share)} of the time."


def accelerators(diagnosis: Diagnosis) -> str | None:
    fed = diagnosis.accelerators_fed
    return f"At full speed it makes enough for {figures.count(fed)} such steps." if fed else None


def nothing_found(diagnosis: Diagnosis) -> str | None:
    if diagnosis.findings or not diagnosis.stages:
        return None
    if diagnosis.verdict == "not-input-bound":
        return "Nothing to fix: a faster pipeline would not make training faster."
    return "No cause was established."


def kind(stage: Stage) -> str:
    """What most of a stage's time is."""
    parts = {
        "CPU": stage.cpu_seconds,
        "waiting": stage.blocked_seconds,
        "no core": stage.core_wait_seconds,
        "GIL": stage.gil_wait_seconds,
    }
    name = max(parts, key=lambda each: parts[each] or 0.0)
    return "opaque" if stage.opaque else name if parts[name] else ""


def record_seconds(stage: Stage) -> float | None:
    """Its own, without the queueing that others cause."""
    return (stage.cpu_seconds or 0.0) + (stage.blocked_seconds or 0.0) or None


def proof(found: Proof) -> str:
    speedup, memory = found.speedup, found.extra_memory_bytes
    parts = [
        f"{figures.count(speedup.value)}x faster ({figures.interval(speedup.low, speedup.high)})",
        _DATA[found.data],
    ]
    # Less is the noise in reading it.
    if memory and abs(memory) >= 5e6:
        parts.append(f"{'+' if memory > 0 else '-'}{figures.size(abs(memory))}")
    stall_share = found.stall_share
    now = "" if stall_share is None else f" The step now waits {figures.share(stall_share)}."
    return f"{', '.join(parts)}.{now}"


def proof_of(number: int, findings: list[Finding]) -> str:
    """Of the finding with this number, counted from 1."""
    finding = findings[number - 1]
    if finding.proof is None:
        return unproven(finding)
    first, *others = _sharing(finding.proof, findings)
    if first != number:
        return f"Together with {first}, above."
    return (f"With {' and '.join(map(str, others))}, " if others else "") + proof(finding.proof)


def is_proven_above(number: int, findings: list[Finding]) -> bool:
    found = findings[number - 1].proof
    return found is not None and _sharing(found, findings)[0] != number


def _sharing(found: Proof, findings: list[Finding]) -> list[int]:
    """Changes that were proven together share one proof."""
    return [number for number, each in enumerate(findings, 1) if each.proof == found]


def unproven(finding: Finding) -> str:
    most = finding.most_speedup
    return f"Unproven. At most {figures.count(most, 2)}x faster." if most else "Unproven."


def set_options(settings: Settings) -> str:
    return " ".join(f"--set {shlex.quote(f'{name}={value}')}" for name, value in settings.items())


def attempt(tried: Attempt) -> str:
    settings = " ".join(f"{name}={value}" for name, value in tried.settings.items())
    reason = f" ({tried.reason})" if tried.reason else ""
    return f"Tried, {_OUTCOMES[tried.outcome]}: {settings}{reason}."


def place(where: str | None) -> str:
    """From the current folder, if the file is in it."""
    return (where or "").removeprefix(os.getcwd() + os.sep)
