import importlib.util

import pytest

from benchmarks.cluster import loopback
from tests.cluster.client import Client

CRASHING = """
import os, pathlib, sys

def crash():
    for order in pathlib.Path(__file__).parent.glob("*.crash"):
        order.unlink()
        os._exit(1)

if "--mode=proxy" in sys.orig_argv:
    os.register_at_fork(after_in_child=crash)
"""


@pytest.fixture(scope="module")
def crashes(tmp_path_factory):
    """Each `*.crash` file here ends one process that the head forks for a ray:// client."""
    folder = tmp_path_factory.mktemp("crashes")
    (folder / "sitecustomize.py").write_text(CRASHING)
    return folder


@pytest.fixture(scope="module")
def cluster(crashes):
    """Two real Ray nodes, which can reach nothing but loopback. `worker` is the second's id."""
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs ray")
    if reason := loopback.why_unavailable():
        pytest.skip(reason)
    with loopback.LoopbackCluster(PYTHONPATH=str(crashes)) as running:
        running.worker = running.add_node()
        yield running


@pytest.fixture
def client(cluster, tmp_path):
    cluster.worker = cluster.worker or cluster.add_node()
    return Client(cluster, tmp_path)
