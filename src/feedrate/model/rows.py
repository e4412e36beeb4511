"""Results as rows: a label of its own for each, and flat cells for a data frame or a CSV file."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from feedrate.model.comparison import Comparison
from feedrate.model.result import Result

# Every table of results has these, first. It has the others where some row has a value.
_LEADING = ("name", "status", "unit", "rate", "rate_low", "rate_high")
# Their keys differ from row to row, or they would be most of the table.
_LEFT_OUT = ("unmeasured", "percentiles", "profiles")


def labels_of(results: Sequence[Result]) -> list[str]:
    """The name, and for namesakes the settings in which they differ, or else a number."""
    labels = []
    for result in results:
        namesakes = [each for each in results if each.name == result.name]
        differing = [
            f"{name}={value}"
            for name, value in result.settings.items()
            if any(each.settings.get(name) != value for each in namesakes)
        ]
        labels.append(" ".join([result.name, *differing]))
    seen = Counter[str]()
    for index, label in enumerate(labels):
        seen[label] += 1
        if seen[label] > 1:
            labels[index] = f"{label} ({seen[label]})"
    return labels


def name_without(result: Result, setting: str) -> str:
    """What the cases of a sweep over this setting have in common, such as the user's function.

    A run file has that function only in the name, to which each swept setting adds `NAME=VALUE`.
    """
    return result.name.replace(f" {setting}={result.settings.get(setting)}", "")


def of_results(
    results: Sequence[Result], comparisons: Sequence[Comparison]
) -> list[dict[str, Any]]:
    """A comparison goes in its candidate's row."""
    against = {
        each.candidate: {
            name: getattr(each, name)
            for name in ("baseline", "speedup", "verdict", "gate", "records")
        }
        for each in comparisons
    }
    records = [
        {
            **vars(result),
            "warnings": " ".join(caveat.code for caveat in result.warnings) or None,
            "trials": len(result.trials),
            **against.get(label, against.get(result.name, {})),
        }
        for label, result in zip(labels_of(results), results, strict=True)
    ]
    return flat(records, _LEADING)


def flat(records: Sequence[Any], leading: Sequence[str] = ()) -> list[dict[str, Any]]:
    """All the rows have the same keys. A nested key is joined to its parent's with `_`."""
    import msgspec  # here, as `feedrate --help` imports this module

    rows = [dict(_cells("", record)) for record in msgspec.to_builtins(records)]
    columns = dict.fromkeys([*leading, *(name for row in rows for name in row)])
    return [{name: row.get(name) for name in columns} for row in rows]


def _cells(parent: str, record: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    is_estimate = record.keys() == {"value", "low", "high"}
    for key, value in record.items():
        name = parent if is_estimate and key == "value" else f"{parent}_{key}" if parent else key
        if isinstance(value, dict | list | tuple) and key in _LEFT_OUT:
            continue
        if isinstance(value, dict):
            yield from _cells(name, value)
        elif isinstance(value, list | tuple):
            yield name, str(list(value))
        elif value is not None:
            yield name, value
