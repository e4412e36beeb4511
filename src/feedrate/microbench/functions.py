"""Turn a SOURCE of functions into cases, without running any of it in this process."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from feedrate.agent.case import Case, Process
from feedrate.agent.errors import DataError, UsageError
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.microbench.call_tasks import ListTask
from feedrate.microbench.micro.workload import MicroSource
from feedrate.microbench.runtime import LIMIT_SECONDS
from feedrate.runners.runner import OutOfTimeError, Runner, TrialFailedError, ask
from feedrate.runners.sources import resolve

PREFIX = "bench_"

_MODULE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")


def locate(source: Any, args: Mapping[str, Any]) -> tuple[str, NamedSource | LiveSource]:
    """Its name, and where it is. A whole file or module has no attribute."""
    if not isinstance(source, str | os.PathLike):
        if not callable(source):
            raise UsageError(f"A {type(source).__name__} cannot be called. Pass a function.")
        resolved = resolve(source, args, ())
        assert isinstance(resolved.source, LiveSource)
        return resolved.name, resolved.source
    text = os.fspath(source).removesuffix(":")
    is_whole = text.endswith(".py") or (_MODULE.fullmatch(text) and not os.path.isfile(text))
    found = resolve(f"{text}:_" if is_whole else text, {}, ()).source
    if not isinstance(found, NamedSource):
        raise DataError(
            f"{text!r} names no function. Give file.py:function, package.module:function, "
            f"or a file.py with {PREFIX}* functions."
        )
    with_args = resolve(f"{found.location}:_", args, ()).source
    assert isinstance(with_args, NamedSource)
    return text, replace(with_args, attribute="" if is_whole else found.attribute)


def function_cases(
    source: Any,
    args: Mapping[str, Any],
    process: Process,
    runner: Runner,
    modes: Sequence[str] = (),
) -> list[Case]:
    """A case for each function, in each of TensorFlow's `modes`.

    A whole file is loaded in a trial, and `TrialFailedError` says that it could not be.
    """
    name, function = locate(source, args)
    cases = [Case(name, MicroSource(function), process=process)]
    if isinstance(function, NamedSource) and not function.attribute:
        cases = [
            Case(each, MicroSource(replace(function, attribute=each)), process=process)
            for each in _benchmarks(cases[0], runner)
        ]
    return [each for case in cases for each in _in_modes(case, modes)]


def _benchmarks(case: Case, runner: Runner) -> list[str]:
    try:
        names = ask(runner, case, ListTask(PREFIX), LIMIT_SECONDS)
    except OutOfTimeError as error:
        raise TrialFailedError(
            f"Loading it took over {LIMIT_SECONDS:g} s. Name one function, and give a longer "
            f"--budget.\n\n{error.stacks}"
        ) from None
    if not names:
        raise UsageError(
            f"{case.name} has no function named {PREFIX}*. Rename those to time, "
            f"or name one: {case.name}:FUNCTION"
        )
    return names


def _in_modes(case: Case, modes: Sequence[str]) -> list[Case]:
    assert isinstance(case.source, MicroSource)
    return [
        replace(
            case,
            name=f"{case.name} mode={mode}",
            source=replace(case.source, mode=mode),
            settings={"mode": mode},
        )
        for mode in modes
    ] or [case]
