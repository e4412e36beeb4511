"""The process that is connected to Ray. It carries messages between controller and agents.

It ends when the controller's socket closes, for whatever reason, and Ray then ends its agents.
"""

import contextlib
import os
import queue
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from typing import Any

import ray
from msgspec import Raw

from feedrate.agent.channel import Channel
from feedrate.agent.errors import FeedrateError
from feedrate.agent.messages import Failed
from feedrate.cluster import address, placement
from feedrate.cluster.messages import (
    Connect,
    Connected,
    DriverOrder,
    FromNode,
    Lost,
    ToNode,
    Working,
)
from feedrate.cluster.node import CLOSE_LIMIT_SECONDS

# A node is asked for news this often, and less often where that would be more calls than these.
POLL_SECONDS = 0.1
MOST_CALLS_PER_SECOND = 1000
# An agent answers at once, so one that is silent for this long is cut off or frozen.
SILENCE_LIMIT_SECONDS = 30.0
LEAVE_LIMIT_SECONDS = 10
# How long a new order may wait while calls are out.
_GLANCE_SECONDS = 0.005


class _Driver:
    def __init__(self, channel: Channel[DriverOrder], scratch_folder: str) -> None:
        self._channel = channel
        self._scratch_folder = scratch_folder
        self._agents: dict[int, Any] = {}
        self._incoming: queue.SimpleQueue[ToNode] = queue.SimpleQueue()
        self._calls: dict[Any, tuple[int, float]] = {}
        self._leaving = threading.Lock()
        self._is_client = False

    def serve(self) -> None:
        order = self._channel.receive()
        assert isinstance(order, Connect)
        self._is_client = address.is_client(order.address)
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            environment = placement.environment(order, tempfile.mkdtemp(dir=self._scratch_folder))
            self._channel.send(Working())
            placement.join(order.address, environment)
            self._channel.send(Working())
            nodes = placement.choose_nodes(order)
            self._agents = dict(enumerate(placement.start_agents(order, nodes)))
        except FeedrateError as error:
            self._channel.send(Failed(str(error), error=type(error).__name__))
            return
        self._channel.send(Connected(nodes))
        self._relay()

    def leave(self) -> None:
        """From either thread, since the main one may be stuck in a call to Ray."""
        with self._leaving:
            shutil.rmtree(self._scratch_folder, ignore_errors=True)
            signal.alarm(LEAVE_LIMIT_SECONDS)  # which ends this process, should Ray hang
            with contextlib.suppress(Exception):
                agents = list(self._agents.values())
                if calls := [agent.close.remote() for agent in agents]:
                    ray.wait(calls, num_returns=len(calls), timeout=CLOSE_LIMIT_SECONDS + 1)
                for agent in agents:
                    ray.kill(agent)
                if self._is_client:  # or the head keeps its job, waiting for it to come back
                    ray.shutdown()
            os._exit(0)

    def _listen(self) -> None:
        with contextlib.suppress(EOFError):
            while isinstance(order := self._channel.receive(), ToNode):
                self._incoming.put(order)
        self.leave()

    def _relay(self) -> None:
        gap_seconds = max(POLL_SECONDS, len(self._agents) / MOST_CALLS_PER_SECOND)
        waiting: dict[int, list[bytes]] = {}
        due = dict.fromkeys(self._agents, 0.0)
        while True:
            idle_seconds = 0.0 if self._calls else min(due.values()) - time.perf_counter()
            for order in self._take(min(idle_seconds, gap_seconds)):
                waiting.setdefault(order.node, []).append(bytes(order.order))
            busy = {node for node, _ in self._calls.values()}
            for node in due:
                now = time.perf_counter()
                if node not in self._agents:
                    due[node] = now + gap_seconds
                elif node not in busy and (node in waiting or now >= due[node]):
                    call = self._agents[node].exchange.remote(waiting.pop(node, []))
                    self._calls[call], due[node] = (node, now), now + gap_seconds
            if self._calls:
                self._collect()

    def _take(self, timeout_seconds: float) -> list[ToNode]:
        orders = []
        with contextlib.suppress(queue.Empty):
            orders.append(self._incoming.get(timeout=max(timeout_seconds, 0)))
            while True:
                orders.append(self._incoming.get_nowait())
        return orders

    def _collect(self) -> None:
        calls = list(self._calls)
        done, pending = ray.wait(calls, num_returns=len(calls), timeout=_GLANCE_SECONDS)
        now = time.perf_counter()
        for call in done:
            node, asked_at = self._calls.pop(call)
            try:
                self._channel.send(FromNode(node, asked_at, now, Raw(ray.get(call))))
            except ray.exceptions.RayTaskError as error:
                self._lose(node, f"feedrate failed there.\n{error}")
            except ray.exceptions.RayError:
                self._lose(node, "it left the cluster, or feedrate's process there was killed.")
        for call in pending:
            if now - self._calls[call][1] > SILENCE_LIMIT_SECONDS:
                node, _ = self._calls.pop(call)
                self._lose(node, f"it gave no answer for {SILENCE_LIMIT_SECONDS:.0f} s.")

    def _lose(self, node: int, reason: str) -> None:
        ray.kill(self._agents.pop(node))
        self._channel.send(Lost(node, reason))


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    scratch_folder = tempfile.mkdtemp(prefix="fr-")
    os.chdir(scratch_folder)  # Ray packs the code in the current folder
    driver = _Driver(Channel(connection), scratch_folder)
    try:
        with contextlib.suppress(ConnectionError):
            driver.serve()
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        driver.leave()
