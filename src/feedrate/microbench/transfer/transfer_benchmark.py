"""What `transfer` runs: each path of a plan, its result beside the others, and its profile."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from feedrate.agent.case import Case
from feedrate.agent.errors import UsageError
from feedrate.agent.settings import Settings
from feedrate.agent.timeline.marks import Length
from feedrate.microbench import runtime
from feedrate.microbench.paired_rounds import PairedRounds, Schedule, estimate
from feedrate.microbench.transfer.native_stacks import NativeStacksTask
from feedrate.microbench.transfer.transfer_plan import Plan, key_without
from feedrate.microbench.transfer.transfer_trial import TransferSource
from feedrate.model import output_file, values
from feedrate.model.comparison import Comparison
from feedrate.model.measured import Ending, Measured
from feedrate.model.result import Caveat, Estimate, Result
from feedrate.model.transfer import MEMCPY, Transfer, is_memcpy
from feedrate.runners import allocators
from feedrate.runners.local import LocalRunner
from feedrate.runners.runner import OutOfTimeError, Runner, TrialFailedError, ask
from feedrate.timing.goal import MOST_TRIALS, Goal
from feedrate.timing.intervals import DEFAULT_MARGIN, ratio, verdict
from feedrate.timing.observer import Observer
from feedrate.traces import flames

# Two calls of memcpy at the default size. A shared machine's speed can change within a second.
SLICE_SECONDS = 0.03
# Calls differ less within a process than between processes, so many short trials say the most.
TRIAL_SECONDS = 0.06
# Where next to nothing is copied, this holds over a hundred calls.
LATENCY_TRIAL_SECONDS = 0.03
# The fewest that give an interval of any use.
FEWEST_TRIALS = 3
# Without --budget, a case whose interval is still wide gets further trials until it has had the
# first of these, or the run has had the second for each size. That keeps a run within a minute.
CASE_SECONDS = 4.0
RUN_SECONDS = 56.0
# A tenth of the slowest path's rate. A case is given up when it is slower still.
HOPELESS_MB_PER_SECOND = 10
# The profiler alone: libtcmalloc_and_profiler would change the allocator that is being looked at.
PROFILER = "libprofiler.so.0"
# About 500 samples for each busy core.
SAMPLED_SECONDS = 2.0
_ZERO_COPY = Caveat(
    "zero-copy",
    "Both sides use the same memory, so no bytes move and there is a latency but no rate.",
)
_OF_AN_INTERVAL = ("one-trial", "wide-interval")


def run(
    plan: Plan,
    skipped: list[Result],
    budget: values.Duration | None,
    iters: int | None,
    profile: str | os.PathLike[str] | None,
    observer: Observer,
) -> Measured:
    cases, smallest = plan.cases(), plan.smallest_cases()
    calls = FEWEST_TRIALS * (2 + (iters or 1) + plan.warmup_calls)
    limit_seconds = runtime.LIMIT_SECONDS + calls * max(plan.sizes_mb) / HOPELESS_MB_PER_SECOND
    schedule = Schedule(
        _goals(budget, iters, limit_seconds),
        SLICE_SECONDS,
        warmup=Length(items=1),
        source=_next_source,
        run_seconds=RUN_SECONDS * len(plan.sizes_mb) if budget is None else math.inf,
    )
    profiler = None if profile is None else Profiler(profile)

    ending = Ending()
    with LocalRunner(observer.output) as runner:
        rounds = PairedRounds(plan.groups([*cases, *smallest]), schedule, runner, observer)
        with ending.noted():
            rounds.run()
        results = _of_transfers(cases, smallest, rounds)
        if profiler and not ending.is_early:
            with ending.noted():
                # The machine's own copies, one for each size, come first and need no profile.
                for index, case in list(enumerate(cases))[len(plan.sizes_mb) :]:
                    results[index] = profiler.profiled(case, results[index], runner, limit_seconds)
    results += skipped
    return Measured(
        results, rounds.ready, ending, comparisons=comparisons(results, rounds.together)
    )


def _goals(
    budget: values.Duration | None, iters: int | None, limit_seconds: float
) -> Callable[[Case, Settings], Goal]:
    usual = runtime.goal(budget, TRIAL_SECONDS, MOST_TRIALS)
    if budget is None:
        usual = replace(usual, budget_seconds=limit_seconds, enough_seconds=CASE_SECONDS)

    def goal(case: Case, facts: Settings) -> Goal:
        source = case.source
        assert isinstance(source, TransferSource)
        found = replace(usual, fewest_trials=FEWEST_TRIALS)
        shares = facts.get("shares_memory", source.route.meant_to_share)
        if budget is None and (shares or source.elements == 1):
            found = replace(found, length=Length(seconds=LATENCY_TRIAL_SECONDS), enough_seconds=0.0)
        if shares:  # no interval is shown for a latency
            found = replace(found, fewest_trials=1)
        return found if iters is None else replace(found, length=Length(items=iters))

    return goal


def _next_source(case: Case, facts: Settings) -> TransferSource:
    """On a GPU every trial probes for shared memory, since those calls also fill its pools."""
    source = case.source
    assert isinstance(source, TransferSource)
    copies = facts.get("shares_memory") is False
    return replace(source, is_known_to_copy=copies and source.route.device == "cpu")


def check_some_ran_on_cuda(measured: Measured) -> None:
    asked_for = [each for each in measured.results or () if not is_memcpy(each.settings)]
    if not measured.ending.is_early and all(each.status == "skipped" for each in asked_for):
        reasons = " ".join(dict.fromkeys(each.reason or "" for each in asked_for))
        raise UsageError(f"--device cuda needs a GPU, and a framework built for it. {reasons}")


def _of_transfers(cases: list[Case], smallest: list[Case], rounds: PairedRounds) -> list[Result]:
    """`smallest` are the same transfers of one element."""
    results = [_of_transfer(case, rounds.result(case)) for case in cases]
    copy_rates = {x.settings["size_mb"]: x.rate for x in results if is_memcpy(x.settings)}
    fixed_seconds = {
        key_without(each.settings, "size_mb"): 1 / each.items_per_second
        for each in map(rounds.result, smallest)
        if each.items_per_second
    }
    for index, (case, result) in enumerate(zip(cases, results, strict=True)):
        if not (result.transfer and result.rate):
            continue
        share, copy_rate = rounds.ratio(case), copy_rates.get(result.settings["size_mb"])
        if is_memcpy(result.settings):
            share = Estimate(1.0, None, None)
        elif share is None and copy_rate:
            share = ratio(result.rate, copy_rate)
        transfer = replace(
            result.transfer,
            memcpy_share=share.value if share else None,
            memcpy_share_low=share.low if share else None,
            memcpy_share_high=share.high if share else None,
            fixed_seconds=fixed_seconds.get(key_without(result.settings, "size_mb")),
        )
        results[index] = replace(result, transfer=transfer)
    return results


def comparisons(results: list[Result], together: Sequence[set[str]]) -> list[Comparison]:
    """Each allocator against glibc, or else against the first; and pinned against pageable.

    `together` has the names of the cases that took turns in slices.
    """
    rated = [each for each in results if each.rate and not is_memcpy(each.settings)]
    return [
        *_against(rated, "allocator", "glibc", together),
        *_against(_of_cuda(rated), "path", "pageable", together),
    ]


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
        size_bytes=source.size_bytes,
        latency_seconds=1 / timed.items_per_second,
        allocator_line=(allocators.shell_line(str(allocator)) or None) if allocator else None,
    )
    result = replace(result, transfer=transfer, facts={})
    if not timed.facts["shares_memory"]:
        return result
    result.unmeasured.update(dict.fromkeys(("rate", "bytes_per_second"), "no bytes are copied"))
    kept = [each for each in result.warnings if each.code not in _OF_AN_INTERVAL]
    return replace(result, rate=None, bytes_per_second=None, warnings=[_ZERO_COPY, *kept])


def _against(
    results: list[Result], setting: str, usual: str, together: Sequence[set[str]]
) -> Iterator[Comparison]:
    alike: dict[object, list[Result]] = {}
    for result in results:
        alike.setdefault(key_without(result.settings, setting), []).append(result)
    for group in alike.values():
        baseline, *candidates = sorted(group, key=lambda each: each.settings[setting] != usual)
        for candidate in candidates:
            # A round has one trial of each, and the longer series has further rounds.
            pairs = list(zip(baseline.trials, candidate.trials, strict=False))
            speedup = estimate([after.rate / before.rate for before, after in pairs])
            names = {baseline.name, candidate.name}
            yield Comparison(
                baseline=baseline.name,
                candidate=candidate.name,
                speedup=speedup,
                verdict=verdict(speedup, DEFAULT_MARGIN),
                unit="bytes",
                baseline_rate=baseline.rate,
                candidate_rate=candidate.rate,
                design="slices" if any(names <= group for group in together) else "trials",
                pairs=len(pairs),
                margin=DEFAULT_MARGIN,
            )


class Profiler:
    """`--profile`: a flame graph of each process, from a trial that no figure uses."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        library = allocators.find_library([PROFILER])
        if library is None:
            raise UsageError(
                "--profile needs Linux and gperftools' CPU profiler. Install it with: "
                "apt install google-perftools (or: dnf install gperftools-libs)"
            )
        self._task = NativeStacksTask(library, SAMPLED_SECONDS)
        self._folder = runtime.profile_folder(folder)

    def profiled(self, case: Case, result: Result, runner: Runner, limit: float) -> Result:
        if result.transfer is None:
            return result
        try:
            sampled = ask(runner, case, self._task, limit)
            paths = {role: self._write(case.name, role, each) for role, each in sampled.items()}
        except (TrialFailedError, OutOfTimeError, UsageError) as error:
            cause = "It ran out of time." if isinstance(error, OutOfTimeError) else error
            failed = Caveat("profile-failed", f"The profile failed. {cause}")
            return runtime.warned(result, [failed])
        return replace(result, transfer=replace(result.transfer, flame_graphs=paths))

    def _write(self, name: str, role: str, stacks: dict[str, int]) -> str:
        stem = self._folder / f"{name.replace(' MB', 'MB').replace(' ', '_')}_{role}"
        drawing = flames.svg(stacks, f"{name}, CPU time of the {role}")
        for suffix, text in (("folded", flames.folded(stacks)), ("svg", drawing)):
            output_file.write(f"{stem}.{suffix}", text.encode(errors="replace"), flames.KIND)
        return f"{stem}.svg"
