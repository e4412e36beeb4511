"""Which kind of run this is. Every output asks here, so that they agree."""

from typing import Literal, TypeAlias

from feedrate.model.result import Result
from feedrate.model.run import Run

Kind: TypeAlias = Literal[
    "measurement",
    "cluster",
    "diagnosis",
    "watch",
    "comparison",
    "transfer",
    "micro",
    "cores",
    "trace",
    "dataset",
]

# Where every case failed, only the command tells these from a measurement.
_BY_COMMAND: dict[str, Kind] = {"transfer": "transfer", "micro": "micro", "cores": "cores"}


def kind_of(run: Run) -> Kind:
    command = " ".join(run.command[1:2])
    if run.results is None and run.trace:
        return "trace"
    if run.results is None and run.dataset:
        return "dataset"
    if run.diagnosis:
        # Diagnosing a script gives what was watched, if its loader could not be tried.
        is_watched = command == "watch" or bool(run.results and run.results[0].loop)
        return "watch" if is_watched else "diagnosis"
    if run.cluster:
        return "cluster"
    if run.compared:
        return "comparison"
    return _BY_COMMAND.get(command, "measurement")


def delivered_and_rungs(run: Run) -> tuple[list[Result], list[Result]]:
    """With nothing on top of them, rungs are cases like any other."""
    results = run.results or []
    delivered = [result for result in results if not result.is_rung]
    rungs = [result for result in results if result.is_rung]
    return (delivered, rungs) if delivered else (rungs, [])
