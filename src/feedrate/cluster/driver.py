"""The process that is connected to Ray.

It joins the cluster, chooses the nodes, starts an actor on each, and then carries messages between
them and the controller. It ends when the controller's socket closes, for whatever reason, and Ray
then ends its actors.
"""

import contextlib
import logging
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
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from feedrate.agent.channel import Channel
from feedrate.agent.errors import FeedrateError, UsageError
from feedrate.agent.messages import Failed
from feedrate.agent.version import VERSION
from feedrate.cluster import address, sent_code
from feedrate.cluster.actor import CLOSE_LIMIT_SECONDS
from feedrate.cluster.protocol import (
    Connect,
    Connected,
    DriverOrder,
    FromNode,
    Lost,
    ToNode,
    Working,
)
from feedrate.model.cluster import Node

# Ray starts a Python process on the node, after fetching the code.
START_LIMIT_SECONDS = 120.0
NODES_NAMED = 8
# What follows these words depends on the moment at which the head finds its server dead.
_CRASH_ON_THE_HEAD = "Initialization failure from server"
_ACTOR_VARIABLES = {
    # Ray would kill the trials' supervisors along with their actor, before they had cleaned up.
    "RAY_kill_child_processes_on_worker_exit": "false",
    # It would also hide the GPUs, which a pipeline may need for pinned memory or decoding.
    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
}

# A node is asked for news this often, and less often where that would be more calls than these.
POLL_SECONDS = 0.1
MOST_CALLS_PER_SECOND = 1000
# An actor answers at once, so one that is silent for this long is cut off or frozen.
SILENCE_LIMIT_SECONDS = 30.0
LEAVE_LIMIT_SECONDS = 10
# How long a new order may wait while calls are out.
_GLANCE_SECONDS = 0.005


def _environment(order: Connect, empty_folder: str) -> dict[str, Any]:
    if not order.code_folder:
        return {"env_vars": _ACTOR_VARIABLES}
    sent_code.stage(order.code_folder, empty_folder)
    return {"env_vars": _ACTOR_VARIABLES, "working_dir": empty_folder}


def join(where: str, runtime_env: dict[str, Any]) -> None:
    for tries_left in reversed(range(address.join_tries(where))):
        try:
            ray.init(
                where, runtime_env=runtime_env, log_to_driver=False, logging_level=logging.ERROR
            )
            return
        except Exception as error:
            if not (tries_left and _CRASH_ON_THE_HEAD in str(error)):
                raise UsageError(f"Cannot join the Ray cluster at {where}: {error}") from None


def _choose_nodes(order: Connect) -> list[Node]:
    """A node without CPUs is kept free of work on purpose. The head is used only if needed."""
    alive = [node for node in ray.nodes() if node["Alive"]]
    usable = [node for node in alive if node["Resources"].get("CPU")]
    wanted = order.nodes or max(min(len(usable), order.most_nodes or len(usable)), 1)
    if len(usable) < wanted:
        idle = f", and {len(alive) - len(usable)} without" if len(alive) > len(usable) else ""
        raise UsageError(
            f"{wanted} node(s) are needed, but the cluster at {order.address} has only "
            f"{len(usable)} with CPUs{idle}. Lower --nodes, or add nodes."
        )

    def is_head(node: dict[str, Any]) -> bool:
        return "node:__internal_head__" in node["Resources"]

    usable.sort(key=lambda node: (is_head(node), node["NodeManagerAddress"], node["NodeID"]))
    # Smaller cases take the first nodes, and outlive the loss of any other.
    chosen = sorted(usable[:wanted], key=lambda node: not is_head(node))
    return [
        Node(node["NodeID"], node["NodeManagerHostname"], node["NodeManagerAddress"])
        for node in chosen
    ]


def _start_actors(order: Connect, nodes: list[Node]) -> list[Any]:
    remote_class = ray.remote(_shell())
    actors = [
        remote_class.options(
            num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False)
        ).remote()
        for node in nodes
    ]
    calls = [each.open.remote(VERSION, order.code_folder, order.working_folder) for each in actors]
    ray.wait(calls, num_returns=len(calls), timeout=START_LIMIT_SECONDS)
    faults = [
        f"The {node} {fault}"
        for node, call in zip(nodes, calls, strict=True)
        if (fault := _fault(call))
    ]
    if faults:
        more = [f"And {len(faults) - NODES_NAMED} more."] if len(faults) > NODES_NAMED else []
        raise UsageError("\n".join(faults[:NODES_NAMED] + more))
    return actors


def _fault(call: Any) -> str | None:
    if not ray.wait([call], timeout=0)[0]:
        return f"started no process within {START_LIMIT_SECONDS:.0f} s. See Ray's logs there."
    try:
        fault: str | None = ray.get(call)
    except ray.exceptions.RayError as error:
        return f"could not start a process: {error}"
    return fault


def _shell() -> type:
    """A local class is sent by value, so that a node without feedrate can still say so."""

    class FeedrateActor:
        def open(self, version: str, code_folder: str | None, working_folder: str) -> str | None:
            remedy = f"Install it there with: pip install 'feedrate[ray]=={version}'"
            try:
                from feedrate.agent.version import VERSION as installed

                if installed != version:
                    return f"has feedrate {installed}, and this is {version}. {remedy}"
                from feedrate.cluster.actor import NodeActor
            except ImportError as error:
                return f"cannot import feedrate: {error}. {remedy}"
            self._actor = NodeActor(code_folder, working_folder)
            return None

        def exchange(self, orders: list[bytes]) -> bytes:
            return self._actor.exchange(orders)

        def close(self) -> None:
            self._actor.close()

    return FeedrateActor


class _Driver:
    def __init__(self, channel: Channel[DriverOrder], scratch_folder: str) -> None:
        self._channel = channel
        self._scratch_folder = scratch_folder
        self._actors: dict[int, Any] = {}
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
            environment = _environment(order, tempfile.mkdtemp(dir=self._scratch_folder))
            self._channel.send(Working())
            join(order.address, environment)
            self._channel.send(Working())
            nodes = _choose_nodes(order)
            self._actors = dict(enumerate(_start_actors(order, nodes)))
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
                actors = list(self._actors.values())
                if calls := [actor.close.remote() for actor in actors]:
                    ray.wait(calls, num_returns=len(calls), timeout=CLOSE_LIMIT_SECONDS + 1)
                for actor in actors:
                    ray.kill(actor)
                if self._is_client:  # or the head keeps its job, waiting for it to come back
                    ray.shutdown()
            os._exit(0)

    def _listen(self) -> None:
        with contextlib.suppress(EOFError):
            while isinstance(order := self._channel.receive(), ToNode):
                self._incoming.put(order)
        self.leave()

    def _relay(self) -> None:
        gap_seconds = max(POLL_SECONDS, len(self._actors) / MOST_CALLS_PER_SECOND)
        waiting: dict[int, list[bytes]] = {}
        due = dict.fromkeys(self._actors, 0.0)
        while True:
            idle_seconds = 0.0 if self._calls else min(due.values()) - time.perf_counter()
            for order in self._take(min(idle_seconds, gap_seconds)):
                waiting.setdefault(order.node, []).append(order.order)
            busy = {node for node, _ in self._calls.values()}
            for node in due:
                now = time.perf_counter()
                if node not in self._actors:
                    due[node] = now + gap_seconds
                elif node not in busy and (node in waiting or now >= due[node]):
                    call = self._actors[node].exchange.remote(waiting.pop(node, []))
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
                self._channel.send(FromNode(node, asked_at, now, ray.get(call)))
            except ray.exceptions.RayTaskError as error:
                self._lose(node, f"feedrate failed there.\n{error}")
            except ray.exceptions.RayError:
                self._lose(node, "it left the cluster, or feedrate's process there was killed.")
        for call in pending:
            if now - self._calls[call][1] > SILENCE_LIMIT_SECONDS:
                node, _ = self._calls.pop(call)
                self._lose(node, f"it gave no answer for {SILENCE_LIMIT_SECONDS:.0f} s.")

    def _lose(self, node: int, reason: str) -> None:
        ray.kill(self._actors.pop(node))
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
