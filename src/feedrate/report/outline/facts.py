"""Where and when a run was made, and its few leading figures."""

from feedrate.model import figures
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.report import dataset_words, kinds, result_words, watch_words


def of_machine(run: Run) -> list[tuple[str, str]]:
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
        ("dataset", dataset_words.summary(run.dataset) if run.dataset else None),
        ("started", run.started),
    ]
    return [(label, text) for label, text in rows if text]


def leading(run: Run) -> list[tuple[str, str]]:
    """Each as its label and its value, of the one case that the verdict is about."""
    result = _subject(run)
    if result is None or result.rate is None:
        return []
    rate, waits = result.rate, result.wait_seconds
    # A watched loop is one trial, and never has an interval.
    bounds = "" if result.loop else f" ({result_words.bounds(result)})"
    found = [(f"{result.unit}/s{bounds}", figures.count(rate.value))]
    if result.stall_share is not None:
        found.append(("waiting for input", watch_words.waiting(result)))
    proofs = [each.proof for each in run.diagnosis.findings if each.proof] if run.diagnosis else []
    if proofs:
        speedup = proofs[0].speedup
        bounds = figures.interval(speedup.low, speedup.high)
        found.append((f"proven speed-up ({bounds})", f"{figures.count(speedup.value)}x"))
    elif waits:
        found.append(("p99 wait", figures.duration(waits.p99)))
    if result.peak_memory_bytes:
        found.append(("peak memory", figures.size(result.peak_memory_bytes)))
    return found


def _subject(run: Run) -> Result | None:
    match kinds.kind_of(run):
        case "watch":
            return watch_words.main_loader(run)
        case "diagnosis":
            return run.results[0] if run.results else None
        case "measurement":
            delivered, _ = kinds.delivered_and_rungs(run)
            return next((each for each in delivered if each.best or len(delivered) == 1), None)
    return None
