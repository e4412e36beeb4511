"""Events for a Chrome trace, timed by `time.perf_counter`, which all local processes share."""

from msgspec import Struct

# Categories that `feedrate trace` takes the stall share from. A consumer's thread alternates
# between waiting for an item and the step that uses it. Its wait for the very first item is apart.
WAIT = "wait"
STEP = "step"
START_UP = "start-up"


class Span(Struct, frozen=True, array_like=True):
    name: str
    category: str
    process: str
    thread: str
    start_seconds: float
    seconds: float
    # Shown when the span is selected, such as a graph node's own name.
    detail: str = ""


class Counter(Struct, frozen=True):
    name: str
    process: str
    seconds: list[float]
    values: list[float]


class Flow(Struct, frozen=True, array_like=True):
    """An arrow from one span to another, by their places in `Activity.spans`."""

    name: str
    source: int
    target: int


class Activity(Struct, frozen=True):
    spans: list[Span] = []
    counters: list[Counter] = []
    flows: list[Flow] = []
    # What was left out, and why.
    notes: list[str] = []
