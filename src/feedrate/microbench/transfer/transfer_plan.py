"""Which transfers to time. Whatever cannot work is refused here, before anything is started."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from feedrate.agent.case import Case, Process
from feedrate.agent.errors import MissingExtraError, UsageError
from feedrate.agent.settings import Settings
from feedrate.microbench import availability
from feedrate.microbench.paired_rounds import Group
from feedrate.microbench.transfer.transfer_trial import TransferSource
from feedrate.model import values
from feedrate.model.result import Result
from feedrate.model.transfer import ELEMENT_BYTES, MEMCPY, ROUTES, Direction, Route, is_memcpy
from feedrate.runners import allocators
from feedrate.runners.machine import memory_limit_bytes

# Those that are timed unless others are named.
FRAMEWORKS = ("tensorflow", "torch", "jax")
# A protobuf message must stay below 2 GiB, or the client aborts. The rest is for its envelope.
MOST_GRPC_BYTES = 2_147_000_000
# What a framework's parent process holds after the import.
PARENT_BYTES = 400_000_000


@dataclass(frozen=True)
class Plan:
    routes: list[Route]
    directions: list[Direction]
    sizes_mb: list[float]
    dtype: str
    # Empty: glibc, and the best alternative for the paths that allocate.
    allocators: list[str]
    warmup_calls: int
    allow_open_port: bool
    process: Process

    def cases(self) -> list[Case]:
        """The machine's own copy at each size comes first."""
        usable = (name for name in self.allocators if not allocators.why_absent(name))
        first = next(usable, self._allocators(MEMCPY)[0])
        cases = [self._case(MEMCPY, "from-python", size, first) for size in self.sizes_mb]
        for route in self.routes:
            rows = itertools.product(self.sizes_mb, self._allocators(route), self.directions)
            cases += [self._case(route, way, size, name) for size, name, way in rows]
        self._check_memory(cases)
        return cases

    def smallest_cases(self) -> list[Case]:
        """A curve's fixed cost is measured on one element: caches would bend a fitted line."""
        if len(self.sizes_mb) < 2:
            return []
        size_mb = ELEMENT_BYTES[self.dtype] / 1e6
        return [
            replace(case, name=f"{case.name}, fixed cost")
            for route in self.routes
            if not route.meant_to_share
            for name, way in itertools.product(self._allocators(route), self.directions)
            for case in [self._case(route, way, size_mb, name)]
        ]

    def groups(self, cases: list[Case]) -> list[Group]:
        """A transfer under all its allocators, beside the machine's own copy at that size.

        Where memory is short they take turns in whole trials, and so do those that use the GPU,
        which may serve only one process.
        """
        copies = {case.settings["size_mb"]: case for case in cases if is_memcpy(case.settings)}
        alike: dict[object, list[Case]] = {}
        for case in cases:
            assert isinstance(case.source, TransferSource)
            # A latency is held against nothing, so the frameworks may as well start at once.
            differing = ["allocator", *["framework"] * case.source.route.meant_to_share]
            if not is_memcpy(case.settings):
                alike.setdefault(key_without(case.settings, *differing), []).append(case)
        room_bytes, groups = _free_bytes() - _parents_bytes(cases), []
        for members in alike.values():
            source = members[0].source
            assert isinstance(source, TransferSource)
            route, arrays = source.route, room_bytes / source.size_bytes - MEMCPY.copies
            is_paired = not route.meant_to_share and route.copies <= arrays
            reference = copies.get(members[0].settings["size_mb"]) if is_paired else None
            if route.device == "cpu" and len(members) * route.copies <= arrays:
                groups.append(Group(members, reference))
            else:
                groups += [Group([case], reference) for case in members]
        unused = [x for x in copies.values() if all(each.reference is not x for each in groups)]
        return [*(Group([case]) for case in unused), *groups]

    def _allocators(self, route: Route) -> Sequence[str | None]:
        if self.allocators or allocators.why_absent("glibc"):
            return self.allocators or [None]
        return ["glibc"] if route.meant_to_share else ["glibc", *allocators.installed()[:1]]

    def _case(self, route: Route, way: Direction, size_mb: float, allocator: str | None) -> Case:
        itemsize = ELEMENT_BYTES[self.dtype]
        if size_mb * 1e6 < itemsize:
            raise UsageError(f"--size-mb {size_mb:g} is less than one {self.dtype}. Raise it.")
        if route.server and size_mb * 1e6 > MOST_GRPC_BYTES:
            raise UsageError(
                f"A TensorFlow server takes at most {MOST_GRPC_BYTES / 1e6:,.0f} MB in a message, "
                f"and {size_mb:,g} MB would abort the path {route.path}. Lower --size-mb, or "
                "choose other paths with --path."
            )
        elements = round(size_mb * 1e6 / itemsize)
        words = [route.framework, route.path, way, f"{size_mb:g} MB", allocator or ""]
        return Case(
            name=f"memcpy {size_mb:g} MB" if route == MEMCPY else " ".join(words).strip(),
            source=TransferSource(
                route, way, self.dtype, elements, self.warmup_calls, self.allow_open_port
            ),
            settings={
                "framework": route.framework,
                "path": route.path,
                "direction": None if route == MEMCPY else way,
                "size_mb": size_mb,
                "allocator": allocator,
                "dtype": self.dtype,
                "device": route.device,
            },
            process=replace(self.process, framework=route.framework),
        )

    def _check_memory(self, cases: list[Case]) -> None:
        route = max([MEMCPY, *self.routes], key=lambda each: each.copies)
        free_bytes = _free_bytes()
        needed_bytes = route.copies * max(self.sizes_mb) * 1e6 + _parents_bytes(cases)
        if needed_bytes > free_bytes:
            raise UsageError(
                f"With {max(self.sizes_mb):,g} MB, the path {route.path} needs about "
                f"{needed_bytes / 1e9:,.1f} GB of memory, and {free_bytes / 1e9:,.1f} GB are free. "
                "Lower --size-mb, or choose fewer cases with --path and --framework."
            )


def _free_bytes() -> float:
    return min(psutil.virtual_memory().available, memory_limit_bytes(Path("/")) or math.inf)


def _parents_bytes(cases: list[Case]) -> int:
    return PARENT_BYTES * len({(case.process, case.settings["allocator"]) for case in cases})


def key_without(settings: Settings, *left_out: str) -> object:
    """The same for cases that differ only in these settings."""
    return tuple(value for name, value in settings.items() if name not in left_out)


def usable_routes(
    device: str, frameworks: list[str], paths: list[str], process: Process
) -> tuple[list[Route], list[Result]]:
    """The routes of the frameworks that are installed, and a skipped result for each other."""
    wanted = routes(device, frameworks or FRAMEWORKS, paths)
    offered = frameworks or list(dict.fromkeys(route.framework for route in wanted))
    choice = availability.choose(frameworks, process, offered)
    if paths and not choice.present:
        raise MissingExtraError.needs(choice.missing[0], choice.missing[0])
    return [route for route in wanted if route.framework in choice.present], choice.skipped("bytes")


def routes(device: str, frameworks: Sequence[str], paths: Sequence[str]) -> list[Route]:
    """Those of these frameworks. No paths means all."""
    offered = [each for each in ROUTES if each.device == device and each.framework in frameworks]
    if not offered:
        raise UsageError(f"{' or '.join(frameworks)} has no path to {device}. Change --framework.")
    for path in paths:
        if not any(each.path == path for each in offered):
            lists = [
                f"{name} has {', '.join(each.path for each in group)}"
                for name, group in itertools.groupby(offered, lambda each: each.framework)
            ]
            raise UsageError(
                f"There is no path {path!r} with --device {device}: {'; '.join(lists)}."
            )
    return [each for each in offered if not paths or each.path in paths]


def sizes_mb(given: float | str | Sequence[float | str]) -> list[float]:
    sizes = set()
    for word in values.words(given) or [""]:
        try:
            size = float(word)
        except ValueError:
            size = math.nan
        if not 0 < size < 1e12:
            raise UsageError(f"--size-mb takes numbers above zero, as in 1,16,128, not {word!r}.")
        sizes.add(int(size) if size.is_integer() else size)
    return sorted(sizes)
