"""A real Ray cluster on one machine, in a network namespace that holds nothing but loopback.

Ray's head asks cloud metadata addresses where it runs and calls its usage server, even with usage
statistics off, and its processes listen on every interface. So all of them, and every client, run
in the namespace. Run as a script, this file is the cluster's own process there.
"""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

_CONFINE = ["unshare", "--user", "--map-root-user", "--net"]
_CLIENT_PORT = 10001
_LOOPBACK_UP = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def why_unavailable():
    for program in ("unshare", "nsenter", "ip"):
        if not shutil.which(program):
            return f"needs the program {program}"
    tried = subprocess.run([*_CONFINE, *_LOOPBACK_UP, "true"], capture_output=True, text=True)
    return f"needs a network namespace: {tried.stderr.strip()}" if tried.returncode else None


class LoopbackCluster:
    client_address = f"ray://127.0.0.1:{_CLIENT_PORT}"

    def __init__(self, **head_variables):
        self._head_variables = head_variables

    def __enter__(self):
        # A short path, since Ray puts sockets below it.
        self._home = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))
        # With this file present, Ray does not ask the metadata services.
        (self._home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("RAY_")},
            "HOME": str(self._home),
            "RAY_TMPDIR": str(self._home),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        }
        self._process = subprocess.Popen(
            [*_CONFINE, *_LOOPBACK_UP, sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.env,
            text=True,
            start_new_session=True,
        )
        try:
            self.address, self.head = self._ask("start", self._head_variables)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        processes = self.processes()
        self._process.stdin.close()
        self._process.stdout.close()
        for process in psutil.wait_procs([*processes, psutil.Process(self._process.pid)], 20)[1]:
            process.kill()
        self._process.wait()
        shutil.rmtree(self._home, ignore_errors=True)

    def add_node(self, **variables):
        """Returns its id."""
        return self._ask("add", variables)

    def kill_node(self, node):
        self._ask("kill", node)

    def processes(self):
        return psutil.Process(self._process.pid).children(recursive=True)

    def inside(self, *command):
        """The command that runs this one in the cluster's network. Give it `env`."""
        enter = ["nsenter", f"--target={self._process.pid}", "--user", "--net"]
        return [*enter, "--preserve-credentials", *map(str, command)]

    def _ask(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


def _serve():
    import ctypes
    import socket

    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    # Adopt orphans, so that whatever a killed node leaves can be seen, and is ended.
    ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
    from ray.cluster_utils import Cluster

    cluster, nodes = Cluster(), {}

    def add(variables, **options):
        os.environ.update(variables)
        node = cluster.add_node(
            resources={"TPU": 0}, node_ip_address="127.0.0.1", include_dashboard=False, **options
        )
        for name in variables:
            del os.environ[name]
        nodes[node.node_id] = node
        return node.node_id

    def start(variables):
        # A dead node is noticed in a few seconds, where it would take twenty.
        health = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
        head = add(variables, _system_config=health, ray_client_server_port=_CLIENT_PORT)
        return cluster.address, head

    def kill(node):
        cluster.remove_node(nodes.pop(node), allow_graceful=False)

    try:
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            answer = {"start": start, "add": add, "kill": kill}[name](*arguments)
            print(json.dumps(answer), file=answers, flush=True)
    finally:
        while own := psutil.Process().children(recursive=True):
            for process in own:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(own, 1)
        os._exit(0)


if __name__ == "__main__":
    _serve()
