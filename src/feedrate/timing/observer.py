"""How a measurement shows its progress. Library code never prints."""

from feedrate.agent.case import Case
from feedrate.agent.messages import Ready
from feedrate.model.result import Estimate


class Observer:
    """Ignores everything. The command line overrides what it shows."""

    def phase(self, doing: str) -> None:
        """What a command of several phases has begun to do."""

    def trial_started(self, case: Case, number: int, estimate: Estimate | None) -> None:
        """`estimate` is the case's rate from the trials before this one."""

    def trial_ready(self, case: Case, ready: Ready) -> None:
        """What the trial says of its workload, before it is timed."""

    def interval(self, case: Case, seconds: float, rate: float, gauges: dict[str, int]) -> None:
        """The case's rate since the last call, at `seconds` into the trial."""

    def block(self, name: str, steps: int, seconds: float, wait_seconds: float) -> None:
        """A block of a job's steps has ended. The seconds are the mean of one, with its wait."""

    def budget_used(self, case: Case, share: float) -> None:
        """A case that has ended has used all of it."""

    def output(self, text: str) -> None:
        """What the trials print, and the framework's logs."""
