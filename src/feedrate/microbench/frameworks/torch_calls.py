"""PyTorch's barrier and its profiler."""

import contextlib
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

from feedrate.agent.spans import Span
from feedrate.microbench.micro.frameworks import Call


def barrier() -> Call | None:
    return _wait_for_gpus if torch.cuda.is_initialized() else None


def _wait_for_gpus() -> None:
    for device in range(torch.cuda.device_count()):
        if torch.cuda.memory_reserved(device):  # waiting for an unused one would start it up
            torch.cuda.synchronize(device)


def small_op(op: Callable[[Any, Any], Any], mode: str) -> Call:
    return partial(op, torch.ones(2, 2), torch.ones(2, 2))


@contextlib.contextmanager
def profiling(folder: str, python: bool) -> Iterator[None]:
    # Imported here: it loads protobuf, and a timed trial has no use for it.
    from feedrate.traces.xplane import write_profile

    with torch.profiler.profile(with_stack=python) as profiler:
        yield
    chrome = Path(folder, "calls.pt.trace.json")
    profiler.export_chrome_trace(str(chrome))
    # PyTorch writes only a Chrome trace, which xprof does not take.
    events = json.loads(chrome.read_text(errors="replace"), strict=False)["traceEvents"]
    spans = [
        Span(each["name"], "", "", f"{each['tid']}", each["ts"] / 1e6, each["dur"] / 1e6)
        for each in events
        if each.get("ph") == "X"
    ]
    write_profile(Path(folder), spans)
