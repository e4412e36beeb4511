"""One Ray node that calls no outside address. Import this before Ray."""

import atexit
import contextlib
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
)
NODE = {
    "num_cpus": 2,
    "resources": {"TPU": 0},
    "node_ip_address": "127.0.0.1",
    "include_dashboard": False,
}
# Ray's own handler is registered later, so it disconnects the script before the node is ended.
_at_exit = contextlib.ExitStack()
atexit.register(_at_exit.close)


def start():
    import ray
    from ray.cluster_utils import Cluster

    if any(name.startswith(("e", "w")) for _, name in socket.if_nameindex()):
        sys.exit("Ray listens on every interface, so give this a network of its own.")
    # A short path, since Ray puts sockets below it.
    home = tempfile.mkdtemp(prefix="ray", dir="/tmp")
    _at_exit.callback(shutil.rmtree, home, ignore_errors=True)
    os.environ.update(HOME=home, RAY_TMPDIR=home)
    # With this file present, Ray does not ask cloud metadata services where it runs.
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    cluster = Cluster(initialize_head=True, head_node_args=NODE, shutdown_at_exit=False)
    _at_exit.callback(cluster.shutdown)
    ray.init(cluster.address)
