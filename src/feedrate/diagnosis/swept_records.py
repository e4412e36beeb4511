"""Whether the cases of a `measure` keep the records, under settings that are only meant for speed.

Each case is compared with itself without those settings, and without workers. So no case of the
sweep has to be sound, and any other setting may change the data as it likes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from feedrate.agent.case import Case
from feedrate.agent.errors import UsageError
from feedrate.agent.profile import Profile, Tunable, TunableKind
from feedrate.agent.settings import Settings
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.diagnosis.fixes import Change
from feedrate.diagnosis.record_check import (
    Different,
    Judgement,
    NotChecked,
    RecordCheck,
    without_rate,
)
from feedrate.diagnosis.trials import Trials, UnansweredError
from feedrate.model.result import Caveat, Result
from feedrate.runners.runner import Runner
from feedrate.timing.observer import Observer
from feedrate.timing.sweep import NOT_CHECKED

# The check's times are shares of this many budgets, so that a pipeline which needs half of its
# budget to start can be checked. It uses a small part of them.
BUDGETS = 2
# However short the trials, workers have to start.
LEAST_SECONDS = 20.0

_UNFINISHED = NotChecked("the command ended first")


class SweptRecords:
    """Its results are valid at any time: a case that it has not reached is not checked."""

    def __init__(
        self,
        cases: Sequence[Case],
        budget_seconds: float,
        runner: Runner,
        observer: Observer,
        is_isolated: bool = True,
    ) -> None:
        self._cases, self._runner, self._observer = cases, runner, observer
        self._seconds = max(BUDGETS * budget_seconds, LEAST_SECONDS)
        self._is_isolated = is_isolated
        self._epoch_seconds: float | None = None
        self._checks: dict[str, RecordCheck] = {}
        # By a case's place. One that has nothing to check is not here.
        self._found: dict[int, Judgement] = {
            place: _UNFINISHED for place, case in enumerate(cases) if _is_tuned_pipeline(case)
        }

    def run(self, results: Sequence[Result]) -> None:
        """`results` are those of the cases. One without a rate is left as it is."""
        places = [place for place in self._found if results[place].rate]
        if not places:
            return
        self._observer.phase("checking the records")
        self._epoch_seconds = max(
            (each.epoch_records or 0) / each.rate.value for each in results if each.rate
        )
        profiles = {}
        for place in places:
            try:
                profiles[place] = self._new_check(self._cases[place]).describe()
            except UnansweredError as error:
                self._found[place] = NotChecked(str(error))
        counts = {workers.now if (workers := _workers(each)) else 0 for each in profiles.values()}
        # An argument of the source's function may be the number of workers, under any name.
        arguments_count = len(self._cases) == 1 or len(counts) > 1
        for place, profile in profiles.items():
            if found := self._judge(self._cases[place], profile, arguments_count):
                self._found[place] = found
            else:
                del self._found[place]

    def applied(self, results: Sequence[Result]) -> list[Result]:
        return [_applied(each, self._found.get(place)) for place, each in enumerate(results)]

    def _judge(self, case: Case, profile: Profile, arguments_count: bool) -> Judgement | None:
        risks = dict(_risks(case.settings, profile))
        plain = {name: value for name, value in case.settings.items() if name not in risks}
        references = [plain]
        workers = _workers(profile)
        if workers and (workers.setting in plain or (profile.passed and arguments_count)):
            risks[workers.setting] = "processes"
            # A pipeline may need a worker, as to open its files in.
            counts = [count for count in (0, 1) if count != workers.now]
            references = [plain | {workers.setting: count} for count in counts]
        if not risks:
            return None
        now = {workers.setting: workers.now} if workers else {}
        settings = {name: (now | case.settings)[name] for name in risks}
        change = Change(settings, kinds=frozenset(risks.values()))
        for reference in references:
            try:
                check = self._shared_check(replace(case, settings=reference))
                check.baseline()
                return check.judge(change)
            except (UnansweredError, UsageError) as error:
                reason = str(error).rstrip(".")
        return NotChecked(reason)

    def _shared_check(self, reference: Case) -> RecordCheck:
        """Cases with one reference share its digest, and each has the whole time."""
        key = repr(sorted(reference.settings.items()))
        if key not in self._checks:
            self._checks[key] = self._new_check(reference)
        self._checks[key].trials.spent_seconds = 0.0
        return self._checks[key]

    def _new_check(self, case: Case) -> RecordCheck:
        trials = Trials(case, self._seconds, self._runner, self._observer)
        return RecordCheck(trials, self._epoch_seconds, self._is_isolated)


def _is_tuned_pipeline(case: Case) -> bool:
    """A dataset is read by feedrate's own engines, which share it out themselves."""
    is_pipeline = isinstance(case.source, NamedSource | LiveSource)
    return is_pipeline and bool(case.settings.keys() - {"allocator"})


def _workers(profile: Profile) -> Tunable | None:
    return next((each for each in profile.tunables if each.kind == "processes" and each.now), None)


def _risks(settings: Settings, profile: Profile) -> Iterator[tuple[str, TunableKind]]:
    for name, value in settings.items():
        kind = None if name in profile.passed else profile.risks.get(name.rpartition(".")[2])
        if kind and (value in (False,) if kind == "unordered" else value):
            yield name, kind


def _applied(result: Result, found: Judgement | None) -> Result:
    if result.rate and isinstance(found, Different):
        reason = (
            f"These settings change the data: {found.reason}. That is against the same pipeline "
            "without its workers or other speed-ups."
        )
        return without_rate(result, reason)
    if result.rate and isinstance(found, NotChecked):
        message = (
            f"Whether these settings keep the records is unknown: {found.reason}. The rate may be "
            "that of repeated or wrong records, so the case cannot be called best."
        )
        return replace(result, warnings=[*result.warnings, Caveat(NOT_CHECKED, message)])
    return result
