"""The controller's handle on the driver."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile

from feedrate.agent.channel import Channel, readable
from feedrate.agent.errors import UsageError
from feedrate.agent.messages import Failed
from feedrate.cluster import address
from feedrate.cluster.messages import (
    Connect,
    Connected,
    DriverReport,
    FromNode,
    Lost,
    ToNode,
    Working,
)
from feedrate.model.cluster import Node
from feedrate.runners.runner import exception_for

# Joining takes a second or two. Where it cannot succeed, Ray goes on trying for minutes.
JOIN_LIMIT_SECONDS = 50.0
EXIT_LIMIT_SECONDS = 15.0
# The driver has shorter limits of its own, so it is silent for this long only if Ray hangs.
SILENCE_LIMIT_SECONDS = 180.0

_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from feedrate.cluster.driver import main; main()"
_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would upload the current folder and install its packages on every node.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Within a Ray job, keep the job's environment but for the working folder.
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",
}


class Link:
    def __init__(self, order: Connect) -> None:
        variables = {**os.environ, **_VARIABLES}
        variables.pop("RAY_ADDRESS", None)
        if address.is_loopback(order.address):
            # Otherwise Ray replaces a loopback address by the one that routes to the internet.
            variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        ours, theirs = socket.socketpair()
        ours.settimeout(SILENCE_LIMIT_SECONDS)
        self._channel: Channel[DriverReport] = Channel(ours)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # The script's folder goes last, since a user's file could hide one of Ray's modules.
        paths = map(os.path.abspath, [*sys.path[1:], *sys.path[:1]])
        with theirs:
            self._driver = subprocess.Popen(
                [sys.executable, "-c", _BOOT, str(theirs.fileno()), *paths],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=variables,
                # Ctrl-C is for the controller alone, which then ends things in order.
                start_new_session=True,
            )
        try:
            self.nodes = self._connect(order)
        except BaseException:
            self.close()
            raise

    def send(self, order: Connect | ToNode) -> None:
        # If the driver has died, the next receive says so.
        with contextlib.suppress(OSError):
            self._channel.send(order)

    def receive(self) -> FromNode | Lost:
        """Raises EOFError once the driver has gone."""
        report = self._channel.receive()
        assert isinstance(report, FromNode | Lost)
        return report

    def last_words(self) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return "\nRay's last output:\n" + "\n".join(lines[-8:]) if lines else ""

    def close(self) -> None:
        """Wait until the driver has ended the trials on every node."""
        # A shutdown as well as the close, in case a fork of this process holds the socket open.
        with self._channel.connection as connection, contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        self._log.close()
        try:
            self._driver.wait(EXIT_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._driver.kill()
            self._driver.wait()

    def _connect(self, order: Connect) -> list[Node]:
        self.send(order)
        limit_seconds = JOIN_LIMIT_SECONDS * address.join_tries(order.address)
        try:
            # The driver speaks once it has imported Ray, and again once it has joined.
            report = self._channel.receive()
            if isinstance(report, Working) and not readable([self._channel], limit_seconds):
                raise UsageError(
                    f"No Ray cluster answered at {order.address} within {limit_seconds:.0f} s. "
                    "On one of its nodes, give the head's own port, usually 6379. From outside, "
                    f"give ray://HOST:10001.{self.last_words()}"
                )
            while isinstance(report, Working):
                report = self._channel.receive()
        except EOFError:
            raise UsageError(
                f"Cannot join the Ray cluster at {order.address}.{self.last_words()}"
            ) from None
        if isinstance(report, Failed):
            raise exception_for(report)
        assert isinstance(report, Connected)
        return report.nodes
