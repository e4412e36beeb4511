"""Check a dataset and its settings before any trial is started, and make the cases to time.

The readers are imported late: they take a while, and a pipeline's run needs none of them.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from feedrate.agent.case import ALLOCATORS, Case
from feedrate.agent.errors import UsageError
from feedrate.agent.settings import Settings
from feedrate.datasets.dataset_source import DatasetSource, LevelSource
from feedrate.model.dataset import DatasetInfo
from feedrate.model.values import one_of

if TYPE_CHECKING:
    from feedrate.datasets.engines.engine import Engine
    from feedrate.datasets.format import Dataset
    from feedrate.datasets.page_cache import PageCache


@dataclass(frozen=True)
class DatasetTrials:
    info: DatasetInfo
    cases: list[Case]
    # None for remote files.
    page_cache: "PageCache | None"


def for_trials(
    dataset: "Dataset",
    cases: list[Case],
    memory_bytes: int | None,
    cache: str | None = None,
    limits: bool = False,
) -> DatasetTrials:
    """As `prepare`, with the page cache made ready. `limits` puts a case for each level first.

    `memory_bytes` is what the trials may use, if they run on this machine.
    """
    from feedrate.datasets import page_cache

    source = cases[0].source
    assert isinstance(source, DatasetSource)
    info, cases = prepare(source, cases, dataset)
    local = page_cache.prepare(dataset, source.fields, cache, memory_bytes)
    info = replace(info, remote=local is None)
    if local:
        is_large = any(map(local.exceeds_memory, cases)) if memory_bytes else None
        info = replace(
            info,
            selected_bytes=local.selected_bytes,
            memory_bytes=memory_bytes,
            larger_than_memory=is_large,
        )
    if limits:
        info, cases = _with_levels(dataset, source, info, cases)
    return DatasetTrials(info, local.as_asked(cases, cache) if local else cases, local)


def _with_levels(
    dataset: "Dataset", source: DatasetSource, info: DatasetInfo, cases: list[Case]
) -> tuple[DatasetInfo, list[Case]]:
    from feedrate.datasets import levels
    from feedrate.datasets.engines.engine import read_options

    records, warnings = levels.count(dataset)
    decode = any(read_options(source.fields, case.settings).decode for case in cases)
    options = read_options(source.fields, {"decode": decode})
    of_levels = [
        Case(
            name=level.description,
            source=LevelSource(source.path, source.fields, decode, level.name, records),
            # The run file's key for a level.
            settings={"rung": level.name},
            process=replace(cases[0].process, framework=None),
        )
        for level in levels.levels_of(dataset, options, records)
    ]
    return replace(info, warnings=[*info.warnings, *warnings]), [*of_levels, *cases]


def prepare(
    source: DatasetSource, cases: list[Case], opened: "Dataset | None" = None
) -> tuple[DatasetInfo, list[Case]]:
    """The dataset's description, and the cases with just the settings that they will use.

    Cases that differed only in a setting that their engine lacks become one.
    """
    from feedrate.datasets.catalog import open_dataset
    from feedrate.datasets.engines.engine import read_options
    from feedrate.datasets.engines.table import engine_for
    from feedrate.datasets.reader import check_fields

    dataset = opened or open_dataset(source.path)
    engines = [engine_for(_of_engine(case), dataset.format) for case in cases]
    _check_names(cases, engines, dataset.format)
    check_fields(dataset, read_options(source.fields, {}))
    prepared: list[Case] = []
    for case, engine in zip(cases, engines, strict=True):
        engine = engine.completed(dataset, read_options(source.fields, engine.used()))
        used, process = engine.used(), replace(case.process, framework=engine.framework)
        if "allocator" in case.settings:
            used["allocator"] = one_of("allocator", case.settings["allocator"], ALLOCATORS)
        name = _name(case, cases, used) or dataset.found.name
        if not any(other.settings == used and other.process == process for other in prepared):
            prepared.append(replace(case, name=name, settings=used, process=process))
    return dataset.info(), prepared


def _of_engine(case: Case) -> Settings:
    return {name: value for name, value in case.settings.items() if name != "allocator"}


def _check_names(cases: list[Case], engines: "list[Engine]", format_name: str) -> None:
    offered = {engine.name: engine.__struct_fields__ for engine in engines}
    known = {"engine", "allocator"}.union(*offered.values())
    if unknown := [name for case in cases for name in case.settings if name not in known]:
        lists = " ".join(f"{name} has: {', '.join(names)}." for name, names in offered.items())
        raise UsageError(
            f"There is no setting {unknown[0]!r} for {' or '.join(offered)} on {format_name} "
            f"data. Besides engine, {lists}"
        )


def _name(case: Case, sweep: list[Case], used: Settings) -> str:
    """A swept case is named by the settings that vary, and must not claim one that was dropped."""
    if len(sweep) == 1 or case.settings.keys() <= used.keys():
        return case.name
    return " ".join(
        f"{name}={value}"
        for name, value in case.settings.items()
        if name in used and any(other.settings.get(name) != value for other in sweep)
    )
