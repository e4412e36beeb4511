"""One line or function of the user's holds the cost, and need not."""

from collections import defaultdict
from collections.abc import Iterator

from feedrate.agent.profile import LineCost, StageCost
from feedrate.diagnosis import call_advice, fixes
from feedrate.diagnosis.calls import Calls
from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import MOST_OVERHEAD_CALLS, Evidence
from feedrate.model import figures
from feedrate.model.diagnosis import record_seconds

LEAST_SHARE = 0.3
# A function that costs a record less than this many empty calls is mere overhead.
LEAST_CALLS = 300
# Above this share of its time under the GIL, a line is the interpreter's work and not a codec's.
LEAST_GIL_SHARE = 0.6
# In copies of the record's bytes. Decoding a photograph and shrinking it costs a few hundred.
WASTEFUL_COPIES = 4000
# A transform of what is already decoded has less excuse.
COSTLY_TRANSFORM_COPIES = 100
# Native work is questioned only where one line of it is most of the cost.
COSTLY_SHARE = 0.6
# A call that hardly needs the interpreter may go through far more than it returns, as a hash does.
# It is judged as if it went through at least a small picture's bytes.
CODEC_GIL_SHARE = 0.1
LEAST_CODEC_BYTES = 32e3


def candidate(evidence: Evidence) -> Candidate | None:
    # A loop spreads its cost over several lines, so they count together.
    functions: dict[tuple[str, str], list[tuple[float, StageCost, LineCost]]] = defaultdict(list)
    for stage, line in avoidable_lines(evidence):
        share = evidence.line_cpu_share(stage, line)
        functions[stage.name, line.function].append((share, stage, line))
    lines = max(functions.values(), key=lambda each: sum(row[0] for row in each), default=[])
    share = sum(row[0] for row in lines)
    if share < LEAST_SHARE:
        return _of_a_library(evidence)
    return of_lines(evidence, sorted(lines, key=lambda row: -row[0]))


def _of_a_library(evidence: Evidence) -> Candidate | None:
    """A stage with no line of the user's, which is the interpreter's work and no mere overhead."""
    stage = evidence.top(lambda each: evidence.cpu_share(each) * (each.role != "hand-over"))
    if evidence.dataset or not stage or stage.lines or (stage.gil_share or 0.0) < LEAST_GIL_SHARE:
        return None
    share = evidence.cpu_share(stage)
    is_costly = stage.cpu_seconds > MOST_OVERHEAD_CALLS * evidence.unit_costs.call_seconds
    if share < COSTLY_SHARE or not is_costly:
        return None
    return of_stage(evidence, stage, share)


def of_stage(evidence: Evidence, stage: StageCost, share: float) -> Candidate:
    """For one that has no line of the user's."""
    is_python = (stage.gil_share or 0.0) >= LEAST_GIL_SHARE
    switches = fixes.switches(evidence, "library-switch") if is_python else ()
    return Candidate(
        cause="slow-code",
        nature="work",
        share=share,
        summary=f"The stage `{stage.name}` holds {figures.share(share)} of the cost.",
        evidence=(
            f"It takes {figures.duration(record_seconds(stage))} a record, "
            f"{'in Python code of' if is_python else 'inside'} a library."
        ),
        advice=(
            "Have the library give arrays, and not lists of Python numbers."
            if switches
            else "Store the records in a form that needs less of this stage, or add cores."
        ),
        stage=stage.name,
        where=stage.where or stage.made_at or evidence.profile.made_at,
        fixes=switches,
    )


def of_lines(evidence: Evidence, lines: list[tuple[float, StageCost, LineCost]]) -> Candidate:
    """Each comes with its share of all the cost. The costliest is the first."""
    (line_share, stage, line), share = lines[0], sum(row[0] for row in lines)
    calls = Calls(evidence)
    chosen = calls.on_lines(row[2].where for row in lines)
    seconds = sum(row[2].share for row in lines) * stage.cpu_seconds
    in_python = (line.gil_share or 0.0) >= LEAST_GIL_SHARE
    named = calls.named(chosen)
    label = named.label if named else line.call
    what = "One line" if line_share > 0.8 * share else "The code"
    does, remedy = call_advice.for_calls(chosen, in_python)
    return Candidate(
        cause="slow-code",
        nature="work",
        share=share,
        summary=f"{what} in {line.function} holds {figures.share(share)} of the cost.",
        evidence=f"It takes {figures.duration(seconds)} of CPU a record. {does}",
        advice=remedy,
        stage=stage.name,
        where=line.where,
        call=label,
        fixes=fixes.switches(evidence, "library-switch"),
        removal=calls.removal(chosen),
    )


def avoidable_lines(evidence: Evidence) -> Iterator[tuple[StageCost, LineCost]]:
    """Those that are slow for what they make. Efficient work, such as decoding, is not."""
    least_seconds, calls = LEAST_CALLS * evidence.unit_costs.call_seconds, Calls(evidence)
    for stage in evidence.profile.stages:
        by_function: dict[str, float] = defaultdict(float)
        for line in stage.lines:
            by_function[line.function] += line.share * stage.cpu_seconds
        for line in (each for each in stage.lines if not calls.is_batchable(each.where)):
            if by_function[line.function] >= least_seconds and _is_avoidable(evidence, stage, line):
                yield stage, line


def _is_avoidable(evidence: Evidence, stage: StageCost, line: LineCost) -> bool:
    if (line.gil_share or 0.0) >= LEAST_GIL_SHARE:
        return True
    size_bytes = max(stage.output_bytes_per_record or 0.0, evidence.record_bytes or 0.0)
    if not size_bytes or evidence.is_mostly_overhead(stage):
        return False
    if (line.gil_share or 0.0) < CODEC_GIL_SHARE:
        size_bytes = max(size_bytes, LEAST_CODEC_BYTES)
    copies = line.share * stage.cpu_seconds / (size_bytes * evidence.unit_costs.copy_byte_seconds)
    is_costly = evidence.line_cpu_share(stage, line) >= COSTLY_SHARE
    if is_costly and _follows_decoding(evidence, stage):
        return copies >= COSTLY_TRANSFORM_COPIES
    return is_costly and copies >= WASTEFUL_COPIES


def _follows_decoding(evidence: Evidence, stage: StageCost) -> bool:
    """Whether it is a later link in a chain of transforms, and does not inflate its input."""
    chain = [each for each in evidence.profile.stages if each.role == "transform"]
    if stage not in chain[1:]:
        return False
    before = chain[chain.index(stage) - 1].output_bytes_per_record
    after = stage.output_bytes_per_record
    return not (before and after and after > 2 * before)
