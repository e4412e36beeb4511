"""What any run was made on: the machine, and the dataset."""

from feedrate.model import figures
from feedrate.model.dataset import DatasetInfo
from feedrate.model.run import Machine, Run
from feedrate.report.document import present


def facts(run: Run) -> list[tuple[str, str]]:
    machine = run.machine
    if machine is None:
        return [("host", "not described")]
    memory = figures.size(machine.memory_bytes)
    if machine.memory_limit_bytes:
        memory += f", limited to {figures.size(machine.memory_limit_bytes)}"
    role = "controller" if run.cluster else "host" if run.results else "read on"
    rows = [
        (role, machine.host),
        ("system", machine.system),
        ("CPU", machine.cpu),
        ("cores", f"{machine.usable_cores:g} usable of {machine.visible_cores}"),
        ("memory", memory),
        ("allocator", machine.allocator),
        ("versions", ", ".join(f"{name} {each}" for name, each in machine.versions.items())),
        ("dataset", dataset_line(run.dataset) if run.dataset and run.results else None),
        ("started", run.started),
    ]
    return [(label, text) for label, text in rows if text]


def footer(run: Run) -> list[str]:
    """Of a run with rates. Nothing else on a screen says what its ranges are."""
    has_ranges = any(each.rate and each.rate.low for each in run.results or ())
    return ["Ranges are 95% intervals. " * has_ranges + machine_line(run.machine)]


def machine_line(machine: Machine | None) -> str:
    if machine is None:
        return "The run does not describe its machine."
    cores = f"{machine.usable_cores:g} usable core{'s' * (machine.usable_cores != 1)}"
    if machine.usable_cores < machine.visible_cores:
        cores += f" of {machine.visible_cores}"
    versions = [f"{name} {each}" for name, each in machine.versions.items() if name != "feedrate"]
    return ", ".join(present(cores, machine.allocator, *versions))


def dataset_line(dataset: DatasetInfo) -> str:
    records = None if dataset.records is None else figures.counted(dataset.records, "record")
    parts = present(format_of(dataset), records, *storage_of(dataset))
    return f"{dataset.path or 'dataset'}: {', '.join(parts)}"


def format_of(dataset: DatasetInfo) -> str:
    return f"{dataset.format} ({dataset.message})" if dataset.message else dataset.format


def storage_of(dataset: DatasetInfo) -> list[str]:
    counts = {"file": dataset.files, "row group": dataset.row_groups}
    others, codecs = dataset.files_passed_over, "/".join(dataset.compression)
    return present(
        *(figures.counted(count, noun) for noun, count in counts.items() if count is not None),
        figures.size(dataset.disk_bytes) if dataset.disk_bytes else None,
        f"{codecs} compression" if codecs not in ("", "none") else None,
        f"{figures.counted(others, 'other file')} passed over" if others else None,
    )
