"""All that passes between the controller, the driver and the nodes' actors."""

from dataclasses import dataclass
from typing import TypeAlias

from feedrate.agent.case import Case
from feedrate.agent.messages import Answer, Failed, Pause, Ready, Stop
from feedrate.agent.timeline.marks import Chunk, Go
from feedrate.model.cluster import Node
from feedrate.runners.resources import Usage


@dataclass(frozen=True)
class Connect:
    address: str
    # None: all that there are, or `most_nodes`.
    nodes: int | None
    most_nodes: int | None
    # The folder of the user's code, if any is to be sent.
    code_folder: str | None
    working_folder: str


@dataclass(frozen=True)
class Working:
    """The driver has imported Ray, or has joined the cluster."""


@dataclass(frozen=True)
class Connected:
    nodes: list[Node]


@dataclass(frozen=True)
class Begin:
    case: Case
    allowance_seconds: float


@dataclass(frozen=True)
class RankOrder:
    rank: int
    order: Begin | Go | Pause | Stop


@dataclass(frozen=True)
class Late:
    silent_seconds: float
    stacks: str


@dataclass(frozen=True)
class Ended:
    """Nothing of the trial is left, and nothing more will be said of it."""


Body: TypeAlias = Ready | Answer | Chunk | Failed | Late | Ended


@dataclass(frozen=True)
class RankReport:
    rank: int
    body: Body
    spent_seconds: float
    # Only when the trial pauses or runs out of time.
    usage: Usage | None = None


@dataclass(frozen=True)
class Reply:
    """All that has happened on a node since it was last asked."""

    # Its own `time.perf_counter`.
    clock_seconds: float
    reports: list[RankReport]
    output: str


@dataclass(frozen=True)
class ToNode:
    node: int
    # An encoded RankOrder. The driver passes messages on without reading them.
    order: bytes


@dataclass(frozen=True)
class FromNode:
    node: int
    # On `time.perf_counter`, which the driver shares with the controller.
    asked_at: float
    came_at: float
    # An encoded Reply.
    reply: bytes


@dataclass(frozen=True)
class Lost:
    node: int
    reason: str


DriverOrder: TypeAlias = Connect | ToNode
DriverReport: TypeAlias = Working | Connected | Failed | FromNode | Lost
