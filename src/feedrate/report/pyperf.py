"""A run as pyperf's JSON: a benchmark for each case, and one of its runs for each trial."""

import json
from collections import defaultdict
from typing import Any

from feedrate.model import figures
from feedrate.model.output_file import Kind
from feedrate.model.result import Estimate, Result
from feedrate.model.run import Run
from feedrate.report.rated_results import rated_results

# As it is laid out here. Once pyperf has appended to the file, it is laid out otherwise.
KIND = Kind("pyperf suite", lambda head, _: b'\n  "feedrate_started": ' in head)


def render(run: Run) -> bytes:
    machine = run.machine
    facts: dict[str, Any] = {"unit": "second", "feedrate_started": run.started}
    if machine is not None:
        facts |= {
            "hostname": machine.host,
            "platform": machine.system,
            "cpu_model_name": machine.cpu,
            "cpu_count": machine.visible_cores,
            **{f"feedrate_{name}_version": each for name, each in machine.versions.items()},
        }
    suite = {
        "version": "1.0",
        "metadata": _metadata(facts),
        "benchmarks": [_benchmark(*each) for each in rated_results(run, "pyperf")],
    }
    return (json.dumps(suite, indent=1) + "\n").encode()


def _benchmark(name: str, result: Result, rate: Estimate) -> dict[str, Any]:
    """pyperf knows no rates, so a value is the seconds for one unit."""
    facts = {
        "name": name.strip() or "unnamed",
        "description": f"seconds per {result.unit.removesuffix('s')}",
        "mem_max_rss": result.peak_memory_bytes,
        "feedrate_warnings": " ".join(caveat.code for caveat in result.warnings),
    }
    rates = _independent_rates(result) or [rate.value]
    return {"metadata": _metadata(facts), "runs": [{"values": [1 / each]} for each in rates]}


def _independent_rates(result: Result) -> list[float]:
    """On a cluster, the ranks of a round make one sample together."""
    totals: dict[int, float] = defaultdict(float)
    for index, trial in enumerate(result.trials):
        totals[index if trial.round is None else trial.round] += trial.rate
    return list(totals.values())


def _metadata(facts: dict[str, Any]) -> dict[str, Any]:
    """pyperf refuses a value that is null, empty or on several lines."""
    lines = {k: figures.line(v).strip() if isinstance(v, str) else v for k, v in facts.items()}
    return {name: value for name, value in lines.items() if value}
