"""In the driver: join the cluster, choose the nodes, and start an agent on each."""

import logging
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from feedrate.agent.errors import UsageError
from feedrate.cluster import code
from feedrate.cluster.address import join_tries
from feedrate.cluster.messages import Connect
from feedrate.model.cluster import Node
from feedrate.version import VERSION

# Ray starts a Python process on the node, after fetching the code.
START_LIMIT_SECONDS = 120.0
NODES_NAMED = 8
# What follows these words depends on the moment at which the head finds its server dead.
_CRASH_ON_THE_HEAD = "Initialization failure from server"
_AGENT_VARIABLES = {
    # Ray would kill the trials' keepers along with their agent, before they had cleaned up.
    "RAY_kill_child_processes_on_worker_exit": "false",
    # It would also hide the GPUs, which a pipeline may need for pinned memory or decoding.
    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
}


def environment(order: Connect, empty_folder: str) -> dict[str, Any]:
    if not order.code_folder:
        return {"env_vars": _AGENT_VARIABLES}
    code.stage(order.code_folder, empty_folder)
    return {"env_vars": _AGENT_VARIABLES, "working_dir": empty_folder}


def join(address: str, runtime_env: dict[str, Any]) -> None:
    for tries_left in reversed(range(join_tries(address))):
        try:
            ray.init(
                address, runtime_env=runtime_env, log_to_driver=False, logging_level=logging.ERROR
            )
            return
        except Exception as error:
            if not (tries_left and _CRASH_ON_THE_HEAD in str(error)):
                raise UsageError(f"Cannot join the Ray cluster at {address}: {error}") from None


def choose_nodes(order: Connect) -> list[Node]:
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


def start_agents(order: Connect, nodes: list[Node]) -> list[Any]:
    actor = ray.remote(_shell())
    agents = [
        actor.options(
            num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False)
        ).remote()
        for node in nodes
    ]
    calls = [each.open.remote(VERSION, order.code_folder, order.working_folder) for each in agents]
    ray.wait(calls, num_returns=len(calls), timeout=START_LIMIT_SECONDS)
    faults = [
        f"The {node} {fault}"
        for node, call in zip(nodes, calls, strict=True)
        if (fault := _fault(call))
    ]
    if faults:
        more = [f"And {len(faults) - NODES_NAMED} more."] if len(faults) > NODES_NAMED else []
        raise UsageError("\n".join(faults[:NODES_NAMED] + more))
    return agents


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

    class FeedrateAgent:
        def open(self, version: str, code_folder: str | None, working_folder: str) -> str | None:
            remedy = f"Install it there with: pip install 'feedrate[ray]=={version}'"
            try:
                from feedrate.version import VERSION as installed

                if installed != version:
                    return f"has feedrate {installed}, and this is {version}. {remedy}"
                from feedrate.cluster.node import Agent
            except ImportError as error:
                return f"cannot import feedrate: {error}. {remedy}"
            self._agent = Agent(code_folder, working_folder)
            return None

        def exchange(self, orders: list[bytes]) -> bytes:
            return self._agent.exchange(orders)

        def close(self) -> None:
            self._agent.close()

    return FeedrateAgent
