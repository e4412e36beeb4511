"""What every kind of run has to say: its warnings, and its machine."""

from feedrate.model import figures
from feedrate.model.result import Result
from feedrate.model.run import Machine, Run
from feedrate.report import comparison_words, watch_words
from feedrate.report.kinds import Kind, kind_of

# The table of cases shows who has these, so the cases are only counted,
_COUNTED: dict[Kind, tuple[str, ...]] = {"micro": ("wide-interval",), "cores": ("wide-interval",)}
# and it says all that these would.
_LEFT_OUT: dict[Kind, tuple[str, ...]] = {"transfer": ("zero-copy", "wide-interval", "one-trial")}
# More would bury the warning itself.
_MOST_NAMES = 8


def warnings(run: Run) -> list[str]:
    kind = kind_of(run)
    # Ctrl-C is an ordinary way to end a watched script.
    is_cut_short = run.interrupted and kind != "watch"
    notes = ["Interrupted: these are the trials that had ended."] if is_cut_short else []
    notes += run.dataset.warnings if run.dataset else []
    notes += comparison_words.warnings(run.comparisons or [])
    notes += run.trace.notes if run.trace else []
    # In a sweep, each kind of warning is spelled out once, for the first case that has it.
    results = _warned(run, kind)
    cases: dict[str, list[tuple[str, str]]] = {}
    for result in results:
        for caveat in result.warnings:
            if caveat.code not in _LEFT_OUT.get(kind, ()):
                cases.setdefault(caveat.code, []).append((result.name, caveat.message))
    for code, ((name, message), *others) in cases.items():
        if others and code in _COUNTED.get(kind, ()):
            notes.append(f"{len(others) + 1} cases: {message}")
            continue
        also = f" Likewise: {_some([other for other, _ in others])}." if others else ""
        notes.append(f"{name}: {message}{also}" if len(results) > 1 else message)
    return notes


def machine(facts: Machine | None) -> str:
    if facts is None:
        return "The run does not describe its machine."
    cores = f"{facts.usable_cores:g} usable core{'s' * (facts.usable_cores != 1)}"
    if facts.usable_cores < facts.visible_cores:
        cores += f" of {facts.visible_cores}"
    versions = [f"{name} {each}" for name, each in facts.versions.items() if name != "feedrate"]
    return figures.line(", ".join(filter(None, [cores, facts.allocator, *versions])))


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return "; ".join(names[:_MOST_NAMES]) + f"; and {more:,} more" * (more > 0)


def _warned(run: Run, kind: Kind) -> list[Result]:
    """The results that the verdict rests on."""
    results = run.results or []
    if kind == "watch":
        return watch_words.warned(results)
    if kind == "diagnosis":
        return results[:1]
    return [] if run.compared and not run.compared.paired else results
