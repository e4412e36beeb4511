import io
import json
import re
import subprocess
import sys

import psutil
import pytest

import feedrate
from feedrate.agent.case import Process
from feedrate.microbench import availability
from feedrate.microbench.transfer import transfer_benchmark
from feedrate.microbench.transfer import transfer_plan as planning
from feedrate.microbench.transfer.transfer_benchmark import PROFILER
from feedrate.report import text
from feedrate.runners import allocators

# These lower the limits of a user namespace that the test itself has made.
WITHOUT_NAMESPACES = (
    "ip link set lo up && echo 0 >/proc/sys/user/max_net_namespaces && "
    'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"'
)
ONE_TRIAL = """
import json, sys
import feedrate
from feedrate.microbench.transfer import transfer_benchmark
transfer_benchmark.MOST_TRIALS = 1
run = feedrate.transfer(
    path="grpc", direction="from-python", size_mb=1, allocator="glibc", iters=1,
    allow_open_port=sys.argv[1] == "allowed",
)
print(json.dumps([run.results[1].status, run.results[1].reason]))
"""
CONFINED = """
import ctypes, encodings.idna, os, socket  # now, as the user may not be able to read them
from feedrate.microbench.transfer.server_process import confine
if os.getuid() == 0:
    os.setgid(65534)
    os.setuid(65534)
    ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # dumpable again, as any user's own process is
user, before = os.getuid(), os.readlink("/proc/self/ns/net")
assert confine() is None
assert (os.getuid(), os.readlink("/proc/self/ns/net") == before) == (user, False)
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(server.getsockname(), timeout=30).close()
"""


@pytest.fixture
def one_trial(monkeypatch):
    monkeypatch.setattr(transfer_benchmark, "MOST_TRIALS", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size_mb": 2148}, "at most 2,147 MB in a message"),
        ({"size_mb": 1e7, "framework": "numpy"}, "GB of memory"),
        ({"size_mb": "1,nan"}, "numbers above zero"),
        ({"size_mb": 0}, "numbers above zero"),
        ({"size_mb": 1e-7}, "less than one float32"),
        ({"path": "grpc", "framework": "torch"}, "torch has copy, view, dlpack"),
        ({"path": "pinned"}, "no path 'pinned' with --device cpu"),
        ({"device": "cuda", "framework": "numpy"}, "no path to cuda"),
        ({"direction": "up"}, "to-python, from-python"),
        ({"dtype": "object"}, "--dtype takes"),
        ({"iters": 0}, "at least 1"),
        ({"warmup_iters": -1}, "at least 0"),
        pytest.param(
            {"profile": __file__},
            "--profile takes a folder",
            marks=pytest.mark.skipif(
                not allocators.find_library([PROFILER]), reason="needs gperftools"
            ),
        ),
    ],
)
def test_what_cannot_work_is_refused_before_any_trial(arguments, message, monkeypatch):
    monkeypatch.delattr(transfer_benchmark, "LocalRunner")
    with pytest.raises(feedrate.FeedrateError, match=message):
        feedrate.transfer(**arguments)


def test_a_gigabyte_is_planned_where_there_is_memory_for_it(monkeypatch):
    memory = psutil.virtual_memory()._replace(available=15e9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(planning, "memory_limit_bytes", lambda _: None)
    routes = planning.routes("cpu", planning.FRAMEWORKS, [])
    plan = planning.Plan(routes, ["to-python"], [1024], "int8", [], 0, False, Process())
    grpc = [case for case in plan.cases() if case.settings["path"] == "grpc"]
    assert [case.settings["allocator"] for case in grpc] == ["glibc", *allocators.installed()[:1]]
    assert {case.source.elements for case in grpc} == {1_024_000_000}


def test_memcpy_is_timed_although_the_first_allocator_is_absent(one_trial, monkeypatch):
    monkeypatch.setattr(allocators, "find_library", lambda _: None)
    memcpy, absent, present = feedrate.transfer(
        framework="numpy", size_mb=1, direction="to-python", allocator="mimalloc,glibc", iters=3
    ).results
    assert (memcpy.status, absent.status) == ("ok", "skipped")
    assert "apt install libmimalloc" in absent.reason
    assert present.transfer.memcpy_share > 0


def test_several_sizes_give_a_curve_with_its_fixed_cost(one_trial):
    run = feedrate.transfer(
        framework="numpy", size_mb=[4, 0.5], direction="to-python", allocator="glibc", iters=3
    )
    assert [(each.name == "memcpy", each.settings["size_mb"]) for each in run.results] == [
        (True, 0.5),
        (True, 4),
        (False, 0.5),
        (False, 4),
    ]
    small_copy, _, small, large = run.results
    # One trial of its own size's memcpy ran beside it, and beside nothing else.
    assert small.transfer.memcpy_share == pytest.approx(small.rate.value / small_copy.rate.value)
    assert small.transfer.fixed_seconds == large.transfer.fixed_seconds > 0
    page = io.StringIO()
    text.draw(run, page)
    assert re.search(r"fixed cost glibc +[\d.]+ .?s a call", page.getvalue())


def test_missing_frameworks_are_listed_as_skipped(one_trial, monkeypatch):
    monkeypatch.setattr(availability, "installed", lambda *_: [])
    memcpy, *others = feedrate.transfer(size_mb=1).results
    assert (memcpy.name, memcpy.status) == ("memcpy", "ok")
    assert [(each.name, each.status) for each in others] == [
        (name, "skipped") for name in ("tensorflow", "torch", "jax")
    ]


def test_cuda_without_a_gpu_is_bad_usage(shell):
    options = ("--framework", "jax", "--path", "pinned", "--allocator", "glibc", "--size-mb", 1)
    done = shell.run("transfer", "--device", "cuda", "--env", "CUDA_VISIBLE_DEVICES=", *options)
    assert (done.returncode, done.stdout) == (2, "")
    assert "sees no CUDA device" in done.stderr


def test_an_ordinary_user_gets_a_private_network_with_a_loopback():
    done = subprocess.run([sys.executable, "-c", CONFINED], capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.timeout(540)
@pytest.mark.parametrize(("port", "status"), [("refused", "skipped"), ("allowed", "ok")])
def test_without_a_namespace_a_server_runs_only_if_allowed(port, status):
    """The open port is opened inside a network of the test's own."""
    inside = ["unshare", "-rn", "sh", "-c", WITHOUT_NAMESPACES, "sh"]
    done = subprocess.run(
        [*inside, sys.executable, "-c", ONE_TRIAL, port], capture_output=True, timeout=500
    )
    assert done.returncode == 0, done.stderr
    found, reason = json.loads(done.stdout)
    assert found == status
    assert port == "allowed" or "--allow-open-port" in reason
