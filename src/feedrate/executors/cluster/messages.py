"""All that passes between the controller, the driver and the agents."""

from typing import TypeAlias

from msgspec import Raw, Struct

from feedrate.model.case import Case
from feedrate.model.cluster import Node
from feedrate.model.messages import Answer, Chunk, Failed, Go, Pause, Ready, Stop
from feedrate.trial.resources import Usage


class Connect(Struct, frozen=True, tag=True):
    address: str
    # None: all that there are, or `most_nodes`.
    nodes: int | None
    most_nodes: int | None
    # The folder of the user's code, if any is to be sent.
    code_folder: str | None
    working_folder: str


class Working(Struct, frozen=True, tag=True):
    """The driver has imported Ray, or has joined the cluster."""


class Connected(Struct, frozen=True, tag=True):
    nodes: list[Node]


class Begin(Struct, frozen=True, tag=True):
    case: Case
    allowance_seconds: float


class RankOrder(Struct, frozen=True):
    rank: int
    order: Begin | Go | Pause | Stop


class Late(Struct, frozen=True, tag=True):
    silent_seconds: float
    stacks: str


class Ended(Struct, frozen=True, tag=True):
    """Nothing of the trial is left, and nothing more will be said of it."""


Body: TypeAlias = Ready | Answer | Chunk | Failed | Late | Ended


class RankReport(Struct, frozen=True):
    rank: int
    body: Body
    spent_seconds: float
    # Only when the trial pauses or runs out of time.
    usage: Usage | None = None


class Reply(Struct, frozen=True):
    """All that has happened on a node since it was last asked."""

    # Its own `time.perf_counter`.
    clock_seconds: float
    reports: list[RankReport]
    output: str


class ToNode(Struct, frozen=True, tag=True):
    node: int
    # A RankOrder. The driver passes messages on without reading them.
    order: Raw


class FromNode(Struct, frozen=True, tag=True):
    node: int
    # On `time.perf_counter`, which the driver shares with the controller.
    asked_at: float
    came_at: float
    # A Reply.
    reply: Raw


class Lost(Struct, frozen=True, tag=True):
    node: int
    reason: str


DriverOrder: TypeAlias = Connect | ToNode
DriverReport: TypeAlias = Working | Connected | Failed | FromNode | Lost
