"""Run a command beside a Ray cluster that this interpreter starts, confined to loopback."""

import subprocess
import sys

from benchmarks.cluster.loopback import LoopbackCluster

if __name__ == "__main__":
    folder, *command = sys.argv[1:]
    with LoopbackCluster() as cluster:
        inside = cluster.inside(*command, "--cluster", cluster.address)
        code = subprocess.run(inside, cwd=folder, env=cluster.env, timeout=600).returncode
    sys.exit(code)
