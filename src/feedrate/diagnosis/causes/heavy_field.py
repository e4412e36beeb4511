"""One field costs more than all the others."""

from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.suspect import Suspect
from feedrate.model import figures

LEAST_SHARE = 0.6
# The codec is the likelier fault where it explains nearly as much.
DISCOUNT = 0.7


def suspect(evidence: Evidence) -> Suspect | None:
    fields = evidence.profile.fields
    field = max(fields, key=evidence.share, default=None)
    if field is None or evidence.share(field) < LEAST_SHARE:
        return None
    share = min(evidence.share(field), 1.0)
    return Suspect(
        cause="heavy-field",
        nature="work",
        share=DISCOUNT * share,
        summary=f"The field {field.name} costs more than all the others.",
        evidence=f"It takes {figures.duration(field.seconds)} a record: {figures.share(share)}.",
        advice="Leave it out with --fields if the model does not need it, or store it smaller.",
        stage=f"field {field.name}",
        most_speedup=evidence.most_speedup(share),
    )
