"""The units that `-v` and the progress bars give."""

import io

import pytest

from feedrate.agent.case import Case
from feedrate.agent.loaders.loader import Layout
from feedrate.agent.messages import Ready
from feedrate.cli.progress import observing
from feedrate.datasets.dataset_source import DatasetSource
from feedrate.microbench.cores.cores_trial import ProductSource
from feedrate.microbench.micro.micro_trial import DispatchSource
from feedrate.microbench.transfer.transfer_trial import TransferSource
from feedrate.model.result import Estimate
from feedrate.model.transfer import MEMCPY

TRANSFER = TransferSource(MEMCPY, "to-python", "float32", 1)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("verbose", [True, False])
@pytest.mark.parametrize(
    ("source", "facts", "shown"),
    [
        (DatasetSource("data"), {}, "2,000,000,000 records/s"),
        (DispatchSource("numpy", "eager", "add"), {}, "2,000,000,000 calls/s"),
        (ProductSource("numpy", 1, 64), {}, "2.00 GFLOP/s"),
        (TRANSFER, {"shares_memory": False}, "2,000 MB/s"),
        (TRANSFER, {"shares_memory": True}, "2,000,000,000 calls/s"),
    ],
)
def test_a_rate_is_shown_in_the_unit_of_its_case(monkeypatch, verbose, source, facts, shown):
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    case = Case("case", source)
    with observing(verbose) as observer:
        observer.trial_ready(case, Ready("kind", Layout(), True, 0.0, "host", facts=facts))
        observer.trial_started(case, 2, Estimate(2e9, None, None))
        observer.interval(case, 1.0, 2e9, {})
    assert shown in terminal.getvalue()
