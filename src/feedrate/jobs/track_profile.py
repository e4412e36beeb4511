"""What the hook saw inside a loader, as the profile that causes are named from."""

from dataclasses import replace
from typing import Any

from feedrate.agent.profile import Profile, StageCost
from feedrate.agent.profiler.evidence import to_profile
from feedrate.jobs.track import Track
from feedrate.model.result import Result

OTHER_OPS = "TensorFlow's own ops"
_NO_WINDOW = "The stages were not observed: the loop ended before they could be sampled."
_NATIVE = (
    "TensorFlow's own ops cannot be timed without running the pipeline again, which "
    "`feedrate diagnose` does. Only the Python functions that they call were timed."
)


def profile_of(track: Track, result: Result, cores: float) -> Profile:
    facts = track.facts
    seen, made_at = facts.stages or {}, next(iter(facts.lines), None)
    profile = Profile(kind=facts.kind, seconds=0, items=0, records=0, blind_spots=[_NO_WINDOW])
    if "ops" in seen:
        stages = _of_python_functions(seen["ops"], result, cores)
        profile = replace(profile, stages=stages, blind_spots=[_NATIVE])
    elif "probe" in seen and (found := to_profile(seen["probe"], facts.kind)).records:
        profile = found
    return replace(profile, made_at=profile.made_at or made_at, item_bytes=facts.item_bytes)


def _of_python_functions(
    ops: list[dict[str, Any]], result: Result, cores: float
) -> list[StageCost]:
    """With the rest of a record's time as one opaque stage, so that their shares are true."""
    assert result.rate is not None
    stages = [stage for op in ops if (stage := _python_stage(op, cores))]
    # Without a buffer at its end, the pipeline works only while it is waited for.
    is_ahead = any(op["name"] == "prefetch" or op["parallelism"] != 1 for op in ops[-1:])
    seconds = (1.0 if is_ahead else result.stall_share or 0.0) / result.rate.value
    rest = max(seconds - sum(stage.seconds / stage.parallelism for stage in stages), 0.0)
    other = StageCost(name=OTHER_OPS, role="other", cpu_seconds=rest, opaque="not timed")
    return [*stages, other] if stages else []


def _python_stage(op: dict[str, Any], cores: float) -> StageCost | None:
    inner = to_profile(op["probe"], "") if "probe" in op else None
    if not (inner and inner.records and inner.stages and sum(s.seconds for s in inner.stages)):
        return None
    # The probe counted each call as a record.
    scale, whole = op["calls_per_record"], sum(stage.seconds for stage in inner.stages)

    def total(name: str) -> float:
        return float(scale * sum(getattr(stage, name) or 0.0 for stage in inner.stages))

    lines = [
        replace(line, share=line.share * stage.seconds / whole)
        for stage in inner.stages
        for line in stage.lines
    ]
    lines.sort(key=lambda line: -line.share)
    costliest = max(inner.stages, key=lambda stage: stage.seconds)
    # AUTOTUNE is negative, and goes up to the number of cores.
    parallelism = op["parallelism"] if op["parallelism"] > 0 else max(round(cores), 1)
    return StageCost(
        name=op["label"],
        role="transform",
        where=lines[0].where if lines else op["where"],
        made_at=op["where"],
        runs_in="threads",
        parallelism=parallelism,
        cpu_seconds=total("cpu_seconds"),
        core_wait_seconds=total("core_wait_seconds"),
        gil_wait_seconds=total("gil_wait_seconds"),
        blocked_seconds=total("blocked_seconds"),
        gil_share=costliest.gil_share,
        calls_per_record=scale,
        lines=lines,
    )
