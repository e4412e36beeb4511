"""Whether a candidate beats a baseline. docs/run-file.md describes every key."""

from typing import Literal

from msgspec import Struct

from feedrate.model.result import Estimate


class Comparison(Struct, frozen=True, kw_only=True):
    baseline: str
    candidate: str
    # The candidate's rate over the baseline's.
    speedup: Estimate | None
    verdict: Literal["faster", "slower", "same", "inconclusive"]
