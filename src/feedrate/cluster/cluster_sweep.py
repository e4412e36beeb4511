"""What `measure --cluster` runs: every case at every size, from joining the cluster to leaving."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

from feedrate.agent.case import Case
from feedrate.cluster import address, totals
from feedrate.cluster.cluster_runner import ClusterRunner, Link
from feedrate.cluster.protocol import Connect
from feedrate.cluster.rank_groups import RankGroup, Request, check_cases, rank_groups
from feedrate.cluster.rounds import Rounds, run_interleaved
from feedrate.cluster.sent_code import code_folder
from feedrate.model.cluster import Cluster, Node, Spread
from feedrate.model.measured import Ending, Measured
from feedrate.model.result import Caveat, Result
from feedrate.runners.runner import Runner
from feedrate.timing.goal import Goal
from feedrate.timing.observer import Observer
from feedrate.timing.sweep import mark_best

if TYPE_CHECKING:
    from feedrate.datasets.format import Dataset


class RecordCheck(Protocol):
    """Finds out whether the cases' settings keep their records, and marks their results."""

    def run(self, results: Sequence[Result]) -> None: ...

    def applied(self, results: Sequence[Result]) -> list[Result]: ...


def sweep_on_cluster(
    request: Request,
    given: Any,
    args: Mapping[str, Any],
    dataset: "Dataset | None",
    cases: list[Case],
    goal: Goal,
    record_check: Callable[[list[Case], Runner], RecordCheck],
    observer: Observer,
) -> Measured:
    check_cases(cases, args)
    order = Connect(
        address.checked(request.address),
        nodes=max(request.nodes, default=None),
        most_nodes=max(request.accelerators, default=None),
        code_folder=code_folder(given, cases[0].source),
        working_folder=os.getcwd(),
    )
    observer.phase("joining the cluster")
    try:
        link, ending = Link(order), Ending()
    except KeyboardInterrupt:
        return Measured([_never_begun(case) for case in cases], None, Ending(interrupted=True))
    try:
        runner = ClusterRunner(link, observer.output)
        groups, warnings = rank_groups(cases, request.sizes(len(link.nodes)), dataset)
        experiment = [Rounds(group, goal, runner, observer) for group in groups]
        alone = [RankGroup(group.case, nodes=1, ranks=1).cases()[0] for group in groups]
        records = record_check(alone, runner)
        observer.phase(f"measuring on {len(link.nodes)} node(s)")
        with ending.noted():
            run_interleaved(experiment)
            records.run([rounds.outcome()[0] for rounds in experiment])
    finally:
        # The driver cleans up whether or not it is waited for.
        with contextlib.suppress(KeyboardInterrupt):
            link.close()
    results, series = [], dict[str, list[tuple[Result, Spread]]]()
    timed, spreads = zip(*(rounds.outcome() for rounds in experiment), strict=True)
    for rounds, result, spread in zip(experiment, records.applied(timed), spreads, strict=True):
        if spread and result.rate:
            notes = [warnings.get(result.name), _shared_host(link.nodes[: rounds.group.nodes])]
            result = replace(result, warnings=[*result.warnings, *filter(None, notes)])
            series.setdefault(rounds.group.curve_name, []).append((result, spread))
        results.append(result)
    cluster = Cluster(
        address=order.address,
        nodes=link.nodes,
        clock_error_seconds=runner.clock_error_seconds,
        spreads=[spread for measured in series.values() for _, spread in measured],
        curves=[totals.curve(name, measured) for name, measured in series.items()],
    )
    ready = next((each.rounds[0].recordings[0].ready for each in experiment if each.rounds), None)
    return Measured(mark_best(results), ready, ending, cluster=cluster)


def _never_begun(case: Case) -> Result:
    reason = "Interrupted while joining the cluster."
    return Result(name=case.name, settings=case.settings, status="skipped", reason=reason)


def _shared_host(nodes: list[Node]) -> Caveat | None:
    if len({(node.host, node.address) for node in nodes}) == len(nodes):
        return None
    return Caveat(
        "shared-host",
        "Some nodes are on one machine, so they share its cores and page cache as well as the "
        "storage.",
    )
