"""What was measured on a cluster, beyond its results. docs/run-file.md describes every key."""

from dataclasses import dataclass

from feedrate.model.result import Estimate

# MLPerf Storage's pass mark for an accelerator's utilisation.
FED_UTILISATION = 0.9


@dataclass(frozen=True)
class Node:
    # Ray's id, which is also a trial's `node`.
    id: str
    host: str
    address: str

    def __str__(self) -> str:
        return f"node {self.id} ({self.host}, {self.address})"


@dataclass(frozen=True, kw_only=True)
class NodeRate:
    node: str
    rate: Estimate
    straggler: bool


@dataclass(frozen=True, kw_only=True)
class RankRate:
    rank: int
    node: str
    rate: Estimate
    straggler: bool
    utilisation: float | None
    # The size of its shard, if it ended an epoch.
    epoch_records: int | None


@dataclass(frozen=True, kw_only=True)
class Spread:
    """How the rate of the result with this name was spread over nodes and ranks."""

    name: str
    nodes: list[NodeRate]
    ranks: list[RankRate]
    # Every rank held to the pace of the slowest.
    synchronous_rate: Estimate
    synchronous_utilisation: float | None
    # None: the ranks never ran together.
    window_seconds: float | None


@dataclass(frozen=True, kw_only=True)
class CurvePoint:
    name: str
    nodes: int
    ranks: int
    rate: Estimate
    # The rate of a rank, as a share of that at the first point.
    efficiency: float


@dataclass(frozen=True, kw_only=True)
class Curve:
    """The results that differ only in their numbers of nodes and ranks."""

    name: str
    points: list[CurvePoint]
    # The first point that more ranks did not improve on, and the rate from there on.
    knee: CurvePoint | None = None
    plateau_rate: float | None = None
    # With a step: the most ranks that were seen to be fed, or 0 if no point passed.
    accelerators_fed: int | None = None
    # Where more were not fed: how many the total rate would cover. No experiment has proved it.
    accelerators_estimate: int | None = None


@dataclass(frozen=True, kw_only=True)
class Cluster:
    address: str
    nodes: list[Node]
    # The most by which a node's times can be off, once they are put on the controller's clock.
    clock_error_seconds: float | None
    spreads: list[Spread]
    curves: list[Curve]
