"""`feedrate measure --cluster`."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from feedrate.agent.case import Case
from feedrate.agent.messages import Ready
from feedrate.cluster import address, curves, plan
from feedrate.cluster.link import Link
from feedrate.cluster.messages import Connect
from feedrate.cluster.ranks import Gang
from feedrate.cluster.rounds import Rounds, run_interleaved
from feedrate.cluster.runner import ClusterRunner
from feedrate.diagnosis.swept_records import SweptRecords
from feedrate.model.cluster import Cluster, Node, Spread
from feedrate.model.result import Caveat, Result
from feedrate.timing.ending import Ending
from feedrate.timing.observer import Observer
from feedrate.timing.repeat import Goal
from feedrate.timing.sweep import mark_best

if TYPE_CHECKING:
    from feedrate.datasets.base import Dataset


@dataclass
class Measured:
    results: list[Result]
    ready: Ready | None
    ending: Ending
    cluster: Cluster | None = None


def measure_on(
    request: plan.Request,
    given: Any,
    args: Mapping[str, Any],
    dataset: "Dataset | None",
    cases: list[Case],
    goal: Goal,
    observer: Observer,
) -> Measured:
    plan.check_cases(cases, args)
    order = Connect(
        address.checked(request.address),
        nodes=max(request.nodes, default=None),
        most_nodes=max(request.accelerators, default=None),
        code_folder=plan.code_folder(given, cases[0].source),
        working_folder=os.getcwd(),
    )
    observer.phase("joining the cluster")
    try:
        link, ending = Link(order), Ending()
    except KeyboardInterrupt:
        return Measured([_never_begun(case) for case in cases], None, Ending(interrupted=True))
    try:
        runner = ClusterRunner(link, observer.output)
        gangs, warnings = plan.gangs(cases, request.sizes(len(link.nodes)), dataset)
        experiment = [Rounds(gang, goal, runner, observer) for gang in gangs]
        alone = [Gang(gang.case, nodes=1, ranks=1).cases()[0] for gang in gangs]
        records = SweptRecords(alone, goal.budget_seconds, runner, observer)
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
            notes = [warnings.get(result.name), _shared_host(link.nodes[: rounds.gang.nodes])]
            result = replace(result, warnings=[*result.warnings, *filter(None, notes)])
            series.setdefault(rounds.gang.series, []).append((result, spread))
        results.append(result)
    cluster = Cluster(
        address=order.address,
        nodes=link.nodes,
        clock_error_seconds=runner.clock_error_seconds,
        spreads=[spread for measured in series.values() for _, spread in measured],
        curves=[curves.curve(name, measured) for name, measured in series.items()],
    )
    ready = next((each.rounds[0].recordings[0].ready for each in experiment if each.rounds), None)
    return Measured(mark_best(results), ready, ending, cluster)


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
