"""Turn the engine's results into those of transfers, and set them against each other."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from feedrate.agent.case import Case
from feedrate.agent.settings import Settings
from feedrate.microbench import runtime
from feedrate.microbench.transfer.source import TransferSource
from feedrate.model.comparison import Comparison
from feedrate.model.result import Caveat, Result
from feedrate.model.transfer import MEMCPY, Transfer
from feedrate.runners import allocators
from feedrate.timing.intervals import DEFAULT_MARGIN, ratio, verdict

_ZERO_COPY = Caveat(
    "zero-copy",
    "Both sides use the same memory, so no bytes move and there is a latency but no rate.",
)
_OF_AN_INTERVAL = ("one-trial", "wide-interval")


def of_transfers(cases: list[Case], timed: list[Result], smallest: list[Result]) -> list[Result]:
    """`smallest` are the same transfers of one element."""
    results = list(map(_of_transfer, cases, timed))
    copy_rates = {
        each.settings["size_mb"]: each.rate.value
        for each in results
        if each.name == MEMCPY.path and each.rate
    }
    fixed_seconds = {
        _key(each.settings, "size_mb"): 1 / each.items_per_second
        for each in smallest
        if each.items_per_second
    }
    for index, result in enumerate(results):
        if result.transfer and result.rate:
            copy_rate = copy_rates.get(result.settings["size_mb"])
            transfer = replace(
                result.transfer,
                memcpy_share=copy_rate and result.rate.value / copy_rate,
                fixed_seconds=fixed_seconds.get(_key(result.settings, "size_mb")),
            )
            results[index] = replace(result, transfer=transfer)
    return results


def comparisons(results: list[Result]) -> list[Comparison]:
    """Each allocator against glibc, or else against the first; and pinned against pageable."""
    rated = [each for each in results if each.rate and each.name != MEMCPY.path]
    return [*_against(rated, "allocator", "glibc"), *_against(_of_cuda(rated), "path", "pageable")]


def _of_cuda(results: list[Result]) -> list[Result]:
    return [each for each in results if each.settings["device"] == "cuda"]


def _of_transfer(case: Case, timed: Result) -> Result:
    source = case.source
    assert isinstance(source, TransferSource)
    name = MEMCPY.path if source.route == MEMCPY else case.name
    result = replace(runtime.in_unit(timed, "bytes"), name=name)
    if not timed.items_per_second:
        return result
    if result.page_faults_per_item is None:
        result.unmeasured["page_faults_per_item"] = "this system does not count them"
    allocator = case.settings["allocator"]
    transfer = Transfer(
        call=source.route.call(source.direction),
        size_bytes=source.elements * np.dtype(source.dtype).itemsize,
        latency_seconds=1 / timed.items_per_second,
        allocator_line=(allocators.shell_line(str(allocator)) or None) if allocator else None,
    )
    result = replace(result, transfer=transfer, facts={})
    if not timed.facts["shares_memory"]:
        return result
    result.unmeasured.update(dict.fromkeys(("rate", "bytes_per_second"), "no bytes are copied"))
    kept = [each for each in result.warnings if each.code not in _OF_AN_INTERVAL]
    return replace(result, rate=None, bytes_per_second=None, warnings=[_ZERO_COPY, *kept])


def _against(results: list[Result], setting: str, usual: str) -> Iterator[Comparison]:
    alike: dict[object, list[Result]] = {}
    for result in results:
        alike.setdefault(_key(result.settings, setting), []).append(result)
    for group in alike.values():
        baseline, *candidates = sorted(group, key=lambda each: each.settings[setting] != usual)
        for candidate in candidates:
            assert baseline.rate is not None
            assert candidate.rate is not None
            speedup = ratio(candidate.rate, baseline.rate)
            yield Comparison(
                baseline=baseline.name,
                candidate=candidate.name,
                speedup=speedup,
                verdict=verdict(speedup, DEFAULT_MARGIN),
                unit="bytes",
                baseline_rate=baseline.rate,
                candidate_rate=candidate.rate,
                design="unpaired",
                margin=DEFAULT_MARGIN,
            )


def _key(settings: Settings, without: str) -> object:
    return tuple(value for name, value in settings.items() if name != without)
