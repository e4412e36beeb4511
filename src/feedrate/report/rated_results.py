"""The results that other tools' benchmark files can hold: those with a rate."""

from feedrate.agent.errors import UsageError
from feedrate.model import figures
from feedrate.model.result import Estimate, Result
from feedrate.model.rows import labels_of
from feedrate.model.run import Run


def rated_results(run: Run, format_name: str) -> list[tuple[str, Result, Estimate]]:
    """Each with a name of its own, on one line."""
    results = run.results or []
    found = [
        (figures.line(label), result, result.rate)
        for label, result in zip(labels_of(results), results, strict=True)
        if result.rate
    ]
    if not found:
        raise UsageError(
            f"This run has no rate, and the format {format_name} holds only rates. "
            "Use text, markdown, html or csv."
        )
    return found
