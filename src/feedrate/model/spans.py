"""Events for a Chrome trace, timed by `time.perf_counter`, which all local processes share."""

from msgspec import Struct


class Span(Struct, frozen=True, array_like=True):
    name: str
    category: str
    process: str
    thread: str
    start_seconds: float
    seconds: float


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
