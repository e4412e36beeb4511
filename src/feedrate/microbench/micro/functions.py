"""The user's functions, for `micro`, `cores` and `compare`: their cases and their results.

None of their code runs in this process.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from feedrate.agent.case import Case, Process
from feedrate.agent.errors import DataError, UsageError
from feedrate.agent.settings import Settings
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.microbench import runtime
from feedrate.microbench.micro.micro_trial import ListTask, MicroSource
from feedrate.model import figures
from feedrate.model.result import Caveat, Result
from feedrate.runners.runner import OutOfTimeError, Runner, TrialFailedError, ask
from feedrate.runners.source_names import resolve

PREFIX = "bench_"

_MODULE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")
# From here on, the loop and the call itself are a notable part of the figure.
NEAR_EMPTY_SHARE = 0.2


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


def files_of(function: NamedSource | LiveSource | None) -> list[str]:
    """Those that no output may replace."""
    return [function.location] if isinstance(function, NamedSource) else []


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
        names = ask(runner, case, ListTask(PREFIX), runtime.LIMIT_SECONDS)
    except OutOfTimeError as error:
        raise TrialFailedError(
            f"Loading it took over {runtime.LIMIT_SECONDS:g} s. Name one function, and give a "
            f"longer --budget.\n\n{error.stacks}"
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


def in_calls(result: Result) -> Result:
    """The engine's result for a function, with the warnings that a function can have."""
    result = runtime.in_unit(result, "calls")
    if result.rate is None:
        return result
    # An item is a loop of the harness's own choosing, so nothing is said of items.
    result = replace(
        result,
        items_per_second=result.rate.value,
        first_item_seconds=None,
        wait_seconds=None,
        page_faults_per_item=None,
    )
    return runtime.warned(result, _warnings(result.facts))


def _warnings(facts: Settings) -> Iterator[Caveat]:
    if facts.get("constant_graph"):
        yield Caveat(
            "constant-graph",
            "Its graph has no varying input or no output, so TensorFlow may fold or drop the "
            "work, and time only an empty call. Read from a tf.Variable, and return the result.",
        )
    if lazy_type := facts.get("lazy_type"):
        yield Caveat(
            "lazy-items",
            f"It returns a {lazy_type}, which works only when it is used, so that work is not "
            "timed. Use it up inside the function, as in list(...).",
        )
    if float(facts.get("empty_call_share") or 0) > NEAR_EMPTY_SHARE:
        empty = figures.duration(float(facts["empty_call_seconds"] or 0))
        yield Caveat(
            "near-loop-cost",
            f"This is near the cost of the empty loop, {empty} a call, which the figure "
            "includes. Do more work in each call.",
        )
