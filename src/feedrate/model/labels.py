"""A different label for each result, although results may share a name."""

from collections import Counter

from feedrate.model.result import Result


def labels_of(results: list[Result]) -> list[str]:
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
