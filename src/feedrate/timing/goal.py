"""What a series of trials is to find out, and the time that it may take.

`feedrate --help` imports this, so it imports nothing heavy.
"""

import math
from dataclasses import dataclass

from feedrate.agent.timeline.marks import Length

# Fixed-length trials can be very short, and each is kept in memory and in the run file.
MOST_TRIALS = 50


@dataclass(frozen=True)
class Goal:
    budget_seconds: float
    # A length for every trial, in place of one found by the first.
    length: Length | None = None
    half_width_share: float = 0.025
    fewest_trials: int = 5
    most_trials: int = MOST_TRIALS
    # For `transfer` and `cores`: once a case has had this long and its fewest trials, it ends
    # however wide its interval is.
    enough_seconds: float = math.inf
    # Whether the command has --epochs, which a warning may then advise.
    has_epochs_option: bool = False
    # Of the budget, for what follows these trials. They take it only to get a rate and an interval.
    kept_seconds: float = 0.0

    @property
    def planned_seconds(self) -> float:
        return self.budget_seconds - self.kept_seconds


@dataclass
class Budget:
    """The time that trials may take, imports apart."""

    allowed_seconds: float
    spent_seconds: float = 0.0

    @property
    def left_seconds(self) -> float:
        return self.allowed_seconds - self.spent_seconds
