"""Turn what `compare` was given into pairs of cases."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from feedrate.agent.case import Case, Process, TrainingStep
from feedrate.agent.errors import UsageError
from feedrate.agent.loaders import pipeline
from feedrate.agent.settings import Settings
from feedrate.agent.trial import training_step
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.agent.workload import Workload
from feedrate.datasets import cases as datasets
from feedrate.microbench.micro import micro_trial as micro
from feedrate.microbench.micro.functions import function_cases, locate
from feedrate.microbench.micro.micro_trial import MicroSource
from feedrate.model import values
from feedrate.model.dataset import DatasetInfo
from feedrate.model.result import Result
from feedrate.model.secrets.redaction import redact_settings
from feedrate.runners import allocators
from feedrate.runners.machine import usable_memory_bytes
from feedrate.runners.runner import Runner, TrialFailedError
from feedrate.runners.source_names import resolve
from feedrate.timing import step_options


@dataclass(frozen=True)
class Wanted:
    source: Any
    settings: Settings
    process: Process


def single(option: str, settings: values.SweptSettings | None) -> Settings:
    first, *others = values.combinations(settings or {})
    if others:
        raise UsageError(
            f"{option} takes one value for each setting here, as there are only two sides. Give "
            "the baseline's with --set and the candidate's with --candidate-set, or sweep them "
            "with feedrate measure."
        )
    if "allocator" in first:
        allocators.chosen(str(first["allocator"]))
    return first


class Sides:
    def __init__(
        self, baseline: Wanted, candidate: Wanted, args: dict[str, Any], of_functions: bool
    ) -> None:
        self.of_functions = of_functions
        self.dataset: DatasetInfo | None = None
        self.unmatched: tuple[list[str], list[str]] = ([], [])
        # Files of functions that could not be loaded.
        self.failures: list[Result] = []
        self._wanted = (baseline, candidate)
        self._args = args
        self._step: Any = None
        # One for each side. With functions, it may stand for a whole file of them.
        self.cases: list[Case] = []
        # Those that no output may replace.
        self.files: list[str] = []
        if of_functions:
            for each in self._wanted:
                name, function = locate(each.source, args)
                self.cases.append(Case(name, MicroSource(function), each.settings, each.process))
                self.files += [function.location] if isinstance(function, NamedSource) else []
            self.cases = self._named(*self.cases)

    @property
    def may_repeat(self) -> bool:
        """Whether a side is the user's own pipeline. The engines share a dataset out themselves."""
        return any(isinstance(case.source, NamedSource | LiveSource) for case in self.cases)

    def as_pipelines(
        self,
        fields: Sequence[str],
        step_time: values.Duration | None,
        budget_seconds: float,
        records_per_item: int | None,
        cache: str | None,
    ) -> None:
        step_seconds = step_options.plain_step_seconds(step_time, budget_seconds, fewest_steps=4)
        old, new = (resolve(each.source, self._args, fields) for each in self._wanted)
        cases = self._named(
            *(
                Case(found.name, found.source, each.settings, each.process, records_per_item)
                for found, each in zip((old, new), self._wanted, strict=True)
            )
        )
        # Together if they share a source, so that a setting may be for one side's engine only.
        is_shared = old.source == new.source
        for found, own in [(old, cases)] if is_shared else [(old, cases[:1]), (new, cases[1:])]:
            self.files += found.files
            if found.dataset:
                ready = datasets.for_trials(found.dataset, own, usable_memory_bytes(), cache)
                self.dataset = ready.info if is_shared else None
                # Two cases that agree in all that their engine uses have become one.
                ends = zip((ready.cases[0], ready.cases[-1]), own, strict=False)
                own = [replace(each, name=case.name) for each, case in ends]
            elif cache:
                raise UsageError(f"--cache is for a dataset, and {found.name} is code.")
            own = [replace(case, step_seconds=step_seconds) for case in own]
            self.cases += [
                step_options.with_preset(case, step_time, budget_seconds) for case in own
            ]

    def feed(self, given: Any, step: TrainingStep | None) -> None:
        """Give both sides' items to the user's own step, if there is one."""
        self._step = given
        self.cases = [replace(case, step=step) for case in self.cases]

    def pairs(self, runner: Runner) -> list[list[Case]]:
        if not self.of_functions:
            return [self.cases]
        old, new = (self._functions(each, runner) for each in self._wanted)
        if self.failures:
            return []
        if len(old) == len(new) == 1 and old.keys() != new.keys():
            return [self._named(*old.values(), *new.values())]
        self.unmatched = ([key for key in old if key not in new], [k for k in new if k not in old])
        if len(self.unmatched[0]) == len(old):
            raise UsageError(
                f"The two sides have no function in common: one has {', '.join(old)}, and the "
                f"other {', '.join(new)}. Name two to compare, each as file.py:function."
            )
        return [self._named(old[key], new[key]) for key in old if key in new]

    def check_inline(self) -> None:
        if isinstance(self._step, str | os.PathLike):
            raise UsageError(
                "A source cannot be sent to another process, so the step has to run in this one. "
                "Pass it as a function, and not by its name."
            )
        for each in self._wanted:
            if isinstance(each.source, str | os.PathLike | Iterator):
                raise UsageError(
                    "A source that cannot be sent to another process can be compared only with "
                    "another live one, and neither may be an iterator, which runs only once. "
                    "Pass functions that build them."
                )

    def build_inline(self, case: Case) -> Workload:
        source = self._wanted[case.name == self.cases[1].name].source
        build = micro.of_function if self.of_functions else pipeline.build
        workload = build(source, self._args, case)
        return (
            training_step.with_step(workload, self._step, replay=False) if case.step else workload
        )

    def _functions(self, wanted: Wanted, runner: Runner) -> dict[str, Case]:
        """By the function's own name."""
        try:
            cases = function_cases(wanted.source, self._args, wanted.process, runner)
        except TrialFailedError as error:
            name = values.name_of(wanted.source)
            self.failures.append(Result(name=name, settings={}, status="failed", reason=str(error)))
            return {}
        return {_function_name(case): replace(case, settings=wanted.settings) for case in cases}

    def _named(self, baseline: Case, candidate: Case) -> list[Case]:
        """Each with the settings, variables and interpreter that set it apart."""
        cases = baseline, candidate
        names = names_apart([(case.name, _traits(case)) for case in cases])
        return [replace(case, name=name) for case, name in zip(cases, names, strict=True)]


def names_apart(sides: Sequence[tuple[str, Settings]]) -> list[str]:
    """Each side's name, with those of its settings that the other lacks."""
    traits = [
        [f"{name}={value}" for name, value in redact_settings(settings).items()]
        for _, settings in sides
    ]
    names = [
        " ".join([name, *(word for word in own if word not in other)])
        for (name, _), own, other in zip(sides, traits, reversed(traits), strict=True)
    ]
    return [f"{names[0]} (baseline)", f"{names[1]} (candidate)"] if names[0] == names[1] else names


def _function_name(case: Case) -> str:
    assert isinstance(case.source, MicroSource)
    function = case.source.function
    return function.attribute if isinstance(function, NamedSource) else case.name


def _traits(case: Case) -> Settings:
    python: Settings = {"python": case.process.python} if case.process.python else {}
    return {**case.settings, **dict(case.process.env), **python}
