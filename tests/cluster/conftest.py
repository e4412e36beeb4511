import importlib.util

import pytest

from benchmarks.cluster import loopback
from tests.cluster.client import Client


@pytest.fixture(scope="module")
def cluster():
    """Two real Ray nodes, which can reach nothing but loopback. `worker` is the second's id."""
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs ray")
    if reason := loopback.why_unavailable():
        pytest.skip(reason)
    with loopback.LoopbackCluster() as running:
        running.worker = running.add_node()
        yield running


@pytest.fixture
def client(cluster, tmp_path):
    cluster.worker = cluster.worker or cluster.add_node()
    return Client(cluster, tmp_path)
