"""The result of timing a function, for `micro`, `cores` and `compare`."""

from collections.abc import Iterator
from dataclasses import replace

from feedrate.agent.settings import Settings
from feedrate.microbench import runtime
from feedrate.model import figures
from feedrate.model.result import Caveat, Result

# From here on, the loop and the call itself are a notable part of the figure.
NEAR_EMPTY_SHARE = 0.2


def in_calls(result: Result) -> Result:
    """The engine's result for a function, with the warnings that a function can have."""
    result = runtime.in_unit(result, "calls")
    if result.rate is None:
        return result
    # An item is a loop of the harness's own choosing, so nothing is said of items.
    result = replace(
        result,
        items_per_second=result.rate.value,
        first_item_seconds=None,
        wait_seconds=None,
        page_faults_per_item=None,
    )
    return runtime.warned(result, _warnings(result.facts))


def _warnings(facts: Settings) -> Iterator[Caveat]:
    if facts.get("constant_graph"):
        yield Caveat(
            "constant-graph",
            "Its graph has no varying input or no output, so TensorFlow may fold or drop the "
            "work, and time only an empty call. Read from a tf.Variable, and return the result.",
        )
    if lazy_type := facts.get("lazy_type"):
        yield Caveat(
            "lazy-items",
            f"It returns a {lazy_type}, which works only when it is used, so that work is not "
            "timed. Use it up inside the function, as in list(...).",
        )
    if float(facts.get("empty_call_share") or 0) > NEAR_EMPTY_SHARE:
        empty = figures.duration(float(facts["empty_call_seconds"] or 0))
        yield Caveat(
            "near-loop-cost",
            f"This is near the cost of the empty loop, {empty} a call, which the figure "
            "includes. Do more work in each call.",
        )
