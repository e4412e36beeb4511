"""The options of `measure --cluster`, and the groups of ranks that they make of its cases."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from feedrate.agent.case import Case, Rank
from feedrate.agent.errors import UsageError
from feedrate.agent.settings import Settings
from feedrate.agent.trial.sources import LiveSource
from feedrate.datasets.dataset_source import DatasetSource
from feedrate.model.result import Caveat

if TYPE_CHECKING:
    from feedrate.datasets.format import Dataset

Counts: TypeAlias = int | str | Sequence[int]

# Each rank is three processes, so more on one node is a typing slip.
MOST_PER_NODE = 256
# As torchrun sets them.
VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK")


@dataclass(frozen=True)
class Request:
    address: str
    nodes: list[int]
    per_node: list[int]
    accelerators: list[int]

    def options(self) -> dict[str, str | None]:
        lists = {name: getattr(self, name) for name in ("nodes", "per_node", "accelerators")}
        shown = {name: ",".join(map(str, counts)) or None for name, counts in lists.items()}
        return {"cluster": self.address, **shown}

    def sizes(self, found_nodes: int) -> list[tuple[int, int]]:
        """The nodes and the ranks of each group."""
        if not self.accelerators:
            pairs = [(n, n * k) for n in self.nodes or [found_nodes] for k in self.per_node or [1]]
        else:
            most = self.nodes or [found_nodes]
            pairs = sorted({(min(n, ranks), ranks) for n in most for ranks in self.accelerators})
        if any(ranks > MOST_PER_NODE * nodes for nodes, ranks in pairs):
            raise UsageError(f"A node takes at most {MOST_PER_NODE} ranks. Use more nodes.")
        return pairs


def request(
    address: str | None,
    nodes: Counts | None,
    per_node: Counts | None,
    accelerators: Counts | None,
    has_step: bool,
    local_only: Mapping[str, bool],
) -> Request | None:
    """`local_only` says whether each option that needs this machine was given."""
    given = {"--nodes": nodes, "--per-node": per_node, "--accelerators": accelerators}
    if address is None:
        for option in (option for option, value in given.items() if value is not None):
            raise UsageError(f"{option} needs --cluster ADDRESS, a running Ray cluster.")
        return None
    for option in filter(local_only.get, local_only):
        raise UsageError(f"{option} works on this machine only. Use it without --cluster.")
    found = Request(str(address), *(_counts(*pair) for pair in given.items()))
    if not found.accelerators:
        return found
    if not has_step:
        raise UsageError("--accelerators needs --step-time: how long each takes for an item.")
    products = [count * each for count in found.nodes for each in found.per_node]
    if found.per_node and set(products) != set(found.accelerators):
        raise UsageError(
            "--accelerators counts the ranks on all nodes together, so it must equal --nodes "
            "times --per-node. Leave out one of them."
        )
    return Request(found.address, found.nodes, found.per_node, []) if found.per_node else found


def _counts(option: str, given: Counts | None) -> list[int]:
    if given is None:
        return []
    listed = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    words = [word.strip() for each in listed for word in str(each).split(",")]
    if not words or not all(word.isdecimal() and len(word) < 8 and int(word) for word in words):
        raise UsageError(
            f"{option} takes whole numbers of at least 1, as in 4 or 1,2,4, not {given!r}."
        )
    return sorted(set(map(int, words)))


def check_cases(cases: list[Case], args: Mapping[str, Any]) -> None:
    for case in cases:
        if isinstance(case.source, LiveSource) and case.source.payload is None:
            raise UsageError(
                "The source cannot be sent to another process, so it cannot run on a cluster. "
                "Pass a function that builds it."
            )
        taken = [name for name in ("rank", "world_size") if name in args or name in case.settings]
        taken += [name for name, _ in case.process.env if name in VARIABLES]
        if isinstance(case.source, DatasetSource) and case.settings.get("shard_count", 1) != 1:
            taken.append("shard_count")
        if taken:
            raise UsageError(f"On a cluster, each rank is given its own {taken[0]}. Leave it out.")


@dataclass(frozen=True)
class RankGroup:
    """A case at one size: its ranks run at once, and each has a case of its own."""

    case: Case
    nodes: int
    ranks: int
    # The name that it shares with the groups that differ from it only in size.
    curve_name: str = ""
    # The files and bytes of a dataset, as the controller sees them.
    dataset_size: tuple[int, int] | None = None

    @property
    def settings(self) -> Settings:
        """For its result. A dataset's shards are the ranks' own."""
        own = ("shard_index", "shard_count") if self.dataset_size else ()
        shared = {name: value for name, value in self.case.settings.items() if name not in own}
        return {**shared, "nodes": self.nodes, "ranks": self.ranks}

    def cases(self) -> list[Case]:
        """Neighbouring ranks share a node, and no node has two more than another."""
        places = [index * self.nodes // self.ranks for index in range(self.ranks)]
        sizes, placed = Counter(places), Counter[int]()
        cases = []
        for index, node in enumerate(places):
            values = map(str, (index, self.ranks, placed[node], sizes[node], node))
            env = (*self.case.process.env, *zip(VARIABLES, values, strict=True))
            rank = Rank(index, self.ranks, node, self.dataset_size)
            cases.append(replace(self.case, rank=rank, process=replace(self.case.process, env=env)))
            placed[node] += 1
        return cases


def rank_groups(
    cases: list[Case], sizes: list[tuple[int, int]], dataset: "Dataset | None"
) -> tuple[list[RankGroup], dict[str, Caveat]]:
    """Every case at every size, and a warning for each group that has too few files to share."""
    found, warnings = [], {}
    source, dataset_size, parts = cases[0].source, None, 0
    if dataset and isinstance(source, DatasetSource):
        dataset_size, parts = dataset.size, len(dataset.parts())
        if "://" not in source.path:
            source = replace(source, path=os.path.abspath(os.path.expanduser(source.path)))
    for case in cases:
        for nodes, ranks in sizes:
            words = [case.name] if len(cases) > 1 or len(sizes) == 1 else []
            if len(sizes) > 1:
                one_each = all(count == total for count, total in sizes)
                words.append(f"nodes={nodes}" if one_each else f"nodes={nodes} ranks={ranks}")
            named = replace(case, name=" ".join(words), source=source)
            found.append(RankGroup(named, nodes, ranks, case.name, dataset_size))
            if dataset_size and ranks > parts:
                warnings[named.name] = _too_few_parts(case, ranks, parts)
    return found, warnings


def _too_few_parts(case: Case, ranks: int, parts: int) -> Caveat:
    observed = f"The dataset has {parts} file(s) or row group(s) for {ranks} ranks."
    engine = case.settings["engine"]
    if engine == "petastorm" or "shard_count" not in case.settings:
        raise UsageError(
            f"{observed} The engine {engine} gives each rank whole ones. Use fewer ranks, or "
            "the engine native."
        )
    return Caveat(
        "shared-parts",
        f"{observed} Each record is delivered once, but ranks that share a file all read its "
        "bytes. Write the dataset in more files.",
    )
