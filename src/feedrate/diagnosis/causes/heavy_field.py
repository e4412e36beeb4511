"""One field costs more than all the others, or is decoded and then left out."""

import math

from feedrate.agent.calls.call import Call
from feedrate.diagnosis.calls import Calls
from feedrate.diagnosis.candidates import Candidate
from feedrate.diagnosis.evidence import Evidence, field_stage_name
from feedrate.model import figures
from feedrate.model.diagnosis import field_cost

# More than half, with room for the noise in reading a field alone.
LEAST_SHARE = 0.6
# The codec is the likelier fault where it explains nearly as much.
DISCOUNT = 0.7
# The trials that show a result to be unused take a few seconds.
LEAST_UNUSED_SHARE = 0.4


def candidate(evidence: Evidence) -> Candidate | None:
    if evidence.unused:
        return _left_out(evidence, evidence.unused)
    fields = evidence.profile.fields
    field = max(fields, key=evidence.share, default=None)
    if field is None or evidence.share(field) < LEAST_SHARE:
        return None
    share = min(evidence.share(field), 1.0)
    return Candidate(
        cause="heavy-field",
        nature="work",
        share=DISCOUNT * share,
        summary=f"The field {field.name} costs more than all the others.",
        evidence=field_cost(field, share),
        advice="Leave it out with --fields if the model does not need it, or store it smaller.",
        stage=field_stage_name(field),
    )


def suspect(evidence: Evidence) -> Call | None:
    """The costliest call, if it makes more than a record holds. Only a trial shows it unused."""
    calls = Calls(evidence)
    large = [
        each
        for each in evidence.calls
        if each.kind == "call" and (each.result_bytes or 0.0) > (evidence.record_bytes or math.inf)
    ]
    varying = [each for each in large if each.tape and each.has_same_result is False]
    large = [each for each in varying if calls.share(each) >= LEAST_UNUSED_SHARE]
    return max(large, key=lambda each: len(list(calls.outwards(each))), default=None)


def _left_out(evidence: Evidence, call: Call) -> Candidate:
    calls = Calls(evidence)
    return Candidate(
        cause="heavy-field",
        nature="waste",
        share=calls.share(call),
        summary="A field is decoded for each record, and never delivered.",
        evidence=(
            f"It makes {figures.size(call.result_bytes or 0.0)} in {figures.duration(call.seconds)}"
            ", and the records were the same with another record's result."
        ),
        advice="Drop that field before it is decoded, or read only the fields that you use.",
        stage=calls.stage_of(call),
        where=call.where,
        call=call.label,
        covers=calls.lines_of([call]),
        removal=calls.removal([call]),
    )
