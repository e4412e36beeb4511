"""The real frameworks, a real gRPC worker and a real tcmalloc, in one run of one trial a case."""

import io
import re
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

import feedrate
from feedrate.agent.case import Process
from feedrate.microbench import availability
from feedrate.microbench.transfer import transfer_benchmark
from feedrate.model.result import Estimate
from feedrate.report import text
from feedrate.runners import allocators
from feedrate.runners.fork_server_link import ForkServer
from feedrate.timing.observer import Observer

pytestmark = pytest.mark.timeout(540)

COPYING = {
    "tensorflow": ["eager", "session", "in-process-server", "grpc"],
    "torch": ["copy"],
    "jax": ["copy"],
}


class Listeners(Observer):
    """Notes the network of every process below this one that has a listening socket."""

    def __init__(self):
        self.networks = set()

    def budget_used(self, case, share):
        if case.settings["path"] not in ("grpc", "in-process-server"):
            return
        for process in psutil.Process().children(recursive=True):
            folder = Path(f"/proc/{process.pid}")
            try:
                tables = [(folder / "net" / name).read_text() for name in ("tcp", "tcp6")]
                rows = [line.split() for table in tables for line in table.splitlines()[1:]]
                listening = {f"socket:[{row[9]}]" for row in rows if row[3] == "0A"}
                if listening & {str(each.readlink()) for each in (folder / "fd").iterdir()}:
                    self.networks.add((case.settings["path"], (folder / "ns/net").readlink()))
            except OSError:
                continue


@pytest.fixture(scope="module")
def listeners():
    return Listeners()


@pytest.fixture(scope="module")
def imported():
    return []


@pytest.fixture(scope="module")
def run(listeners, imported, tmp_path_factory):
    for name in COPYING:
        if not availability.installed([name], Process()):
            pytest.skip(f"needs {name}")
    if reason := allocators.why_absent("tcmalloc"):
        pytest.skip(reason)
    profiled, preload = transfer_benchmark.Profiler.profiled, ForkServer.preload

    def noting(self, needed):
        imported.append(needed.module)
        preload(self, needed)

    def only_one(self, case, result, *rest):
        is_wanted = case.name.startswith("tensorflow grpc to-python")
        return profiled(self, case, result, *rest) if is_wanted else result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transfer_benchmark, "MOST_TRIALS", 1)
        patch.setattr(ForkServer, "preload", noting)
        patch.setattr(transfer_benchmark.Profiler, "profiled", only_one)
        # tcmalloc aligns a large array, JAX narrows float64, and gRPC obeys a proxy.
        return feedrate.transfer(
            size_mb=8,
            dtype="float64",
            allocator="tcmalloc",
            iters=2,
            env={"grpc_proxy": "http://127.0.0.1:9"},
            profile=tmp_path_factory.mktemp("flames"),
            _observer=listeners,
        )


def of(run, framework, path):
    found = [
        each
        for each in run.results
        if (each.settings["framework"], each.settings["path"]) == (framework, path)
    ]
    assert [each.settings["direction"] for each in found] == ["to-python", "from-python"]
    assert [(each.status, each.reason) for each in found] == [("ok", None)] * 2
    return found


@pytest.mark.parametrize(
    ("framework", "path"), [(name, path) for name, paths in COPYING.items() for path in paths]
)
def test_a_path_still_copies_under_an_allocator_that_aligns(run, framework, path):
    memcpy = run.results[0]
    assert (memcpy.name, run.machine.allocator) == ("memcpy", "tcmalloc")
    for result in of(run, framework, path):
        assert "zero-copy" not in [each.code for each in result.warnings]
        assert (result.unit, result.settings["size_mb"]) == ("bytes", 8)
        assert result.rate.value == pytest.approx(8e6 / result.transfer.latency_seconds)
        assert (result.transfer.memcpy_share > 0, result.transfer.memcpy_share_low) == (True, None)
        assert result.page_faults_per_item is not None
        assert [trial.window_records for trial in result.trials] == [2 * 8e6]


@pytest.mark.parametrize("framework", COPYING)
@pytest.mark.parametrize("path", ["view", "dlpack"])
def test_a_path_that_shares_memory_has_a_latency_and_no_rate(run, framework, path):
    for result in of(run, framework, path):
        assert [each.code for each in result.warnings] == ["zero-copy"]
        assert (result.rate, result.bytes_per_second, result.transfer.memcpy_share) == (None,) * 3
        assert result.transfer.latency_seconds > 0
        assert result.unmeasured["rate"] == "no bytes are copied"


def test_each_framework_is_imported_once_for_all_its_paths(run, imported):
    assert [name for name in imported if name in COPYING] == list(COPYING)


def test_servers_listen_only_in_a_private_network(run, listeners):
    assert {path for path, _ in listeners.networks} == {"grpc", "in-process-server"}
    assert Path("/proc/self/ns/net").readlink() not in {each for _, each in listeners.networks}


def test_client_and_worker_each_get_a_flame_graph_with_native_frames(run):
    graphs = of(run, "tensorflow", "grpc")[0].transfer.flame_graphs
    assert set(graphs) == {"client", "worker"}
    stacks = {role: Path(path).with_suffix(".folded").read_text() for role, path in graphs.items()}
    assert "tensorflow::GrpcSession::Run" in stacks["client"]
    assert "grpc" in stacks["worker"]
    assert "tensorflow::GrpcSession::Run" not in stacks["worker"]
    assert all("memcpy (" in Path(path).read_text() for path in graphs.values())


def drawn(run, gain):
    """The run as if it had also timed glibc, where the session's feed is `gain` times slower."""
    results = [run.results[0]]
    for result in run.results[1:]:
        if result.rate is None:
            results.append(replace(result, warnings=[]))
            continue
        slow = result.name.startswith("tensorflow session from-python")
        for name, rate, faults in (
            ("glibc", 4e9 / (gain if slow else 1), 31250),
            ("tcmalloc", 4e9, 0),
        ):
            results.append(
                replace(
                    result,
                    name=f"{result.name} {name}",
                    settings=result.settings | {"allocator": name},
                    rate=Estimate(rate, rate / 1.1, rate * 1.1),
                    trials=[replace(result.trials[0], rate=rate)] * 3,
                    page_faults_per_item=faults,
                    warnings=[],
                )
            )
    page = io.StringIO()
    found = transfer_benchmark.comparisons(results, [])
    text.draw(replace(run, results=results, comparisons=found), page)
    return page.getvalue()


def test_the_report_fits_a_screen_and_leads_with_the_line_that_helps(run):
    page = drawn(run, gain=4)
    lines = page.splitlines()
    assert len(lines) <= 40
    assert max(len(line) for line in lines if "Flame" not in line and "/flames" not in line) <= 80
    assert (
        "The change that helps most is tcmalloc. It makes tensorflow session from-python 4.00x as "
        "fast (3.88-4.13), as page faults fall from 31,250 a call to 0. It clearly helps 1 of 12"
    ) in re.sub(r"\s+", " ", page)
    assert f"  {allocators.shell_line('tcmalloc')}" in lines[:12]
