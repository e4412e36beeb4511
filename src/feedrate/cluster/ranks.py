"""A case on many nodes, and the case that each of its ranks runs."""

from collections import Counter
from dataclasses import dataclass, replace

from feedrate.agent.case import Case, Rank
from feedrate.agent.settings import Settings

# As torchrun sets them.
VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK")


@dataclass(frozen=True)
class Gang:
    case: Case
    nodes: int
    ranks: int
    # The name that it shares with the gangs that differ from it only in size.
    series: str = ""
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
