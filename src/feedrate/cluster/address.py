"""Check a cluster's address before Ray sees it. Given the wrong one, Ray starts a cluster."""

import importlib.util
import ipaddress
import os
import socket
import sys
from urllib.parse import urlsplit

import psutil

from feedrate.agent.errors import MissingExtraError, UsageError

CONNECT_LIMIT_SECONDS = 5.0
_CLIENT = "ray://"
_HEAD_FLAG = "--gcs-address="
# From RFC 9113: each side of a connection begins with a SETTINGS frame.
_SETTINGS_FRAME = b"\x04"
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(3) + _SETTINGS_FRAME + bytes(5)


def checked(given: str) -> str:
    """An address at which a gRPC server listens, or `auto`, for which Ray never starts anything."""
    if importlib.util.find_spec("ray") is None:
        raise MissingExtraError.needs("ray", "ray")
    address = _current() if given == "auto" else given
    if is_client(address) and importlib.util.find_spec("grpc") is None:
        raise MissingExtraError.needs("grpcio", "ray")
    if address != "auto":
        _knock(address)
    # Ray looks for a node in the same way, but goes on looking for a minute.
    if not is_client(address) and not _heads_of_local_nodes():
        raise UsageError(
            f"No Ray node runs on this machine, so it cannot join the cluster at {address}. "
            "Run feedrate on one of the nodes, or give --cluster ray://HOST:10001."
        )
    return address


def is_client(address: str) -> bool:
    return address.startswith(_CLIENT)


def join_tries(address: str) -> int:
    """The head forks a server for each ray:// client, and a race in gRPC aborts some of them.

    ray-project/ray#63202 reports 7%. The client takes 40 s to give up on one.
    """
    return 4 if is_client(address) else 1


def is_loopback(address: str) -> bool:
    host = urlsplit(f"//{address.removeprefix(_CLIENT)}").hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _current() -> str:
    """The caller's cluster, the one that Ray's variable names, or the one that has a node here.

    Ray would first try the address of the last cluster started here, even one long gone. So it
    is left to choose only among several.
    """
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized():
        return str(ray.get_runtime_context().gcs_address)
    if (named := os.environ.get("RAY_ADDRESS") or "auto") != "auto":
        return named
    heads = _heads_of_local_nodes()
    return heads.pop() if len(heads) == 1 else "auto"


def _knock(address: str) -> None:
    try:
        parts = urlsplit(f"//{address.removeprefix(_CLIENT)}")
        host, port = parts.hostname, parts.port
        if not host or not port or parts.path or parts.query or parts.username:
            raise ValueError(address)
        connection = socket.create_connection((host, port), CONNECT_LIMIT_SECONDS)
    except ValueError:
        raise UsageError(
            "--cluster takes the address of a running Ray cluster: HOST:PORT, ray://HOST:PORT "
            "or auto. feedrate never starts one."
        ) from None
    except OSError as error:
        raise UsageError(
            f"Cannot reach a Ray cluster at {address}: {error.strerror or error}. "
            "Check the address, and that the cluster is running."
        ) from None
    with connection:
        if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true") or _is_grpc(connection):
            return
    raise UsageError(
        f"What listens at {address} does not answer as a Ray cluster does. Give the head's own "
        "port, usually 6379, and not the dashboard's."
    )


def _is_grpc(connection: socket.socket) -> bool:
    """Ray would go on trying any other server for minutes."""
    try:
        connection.sendall(_HTTP2_GREETING)
        return connection.recv(9)[3:4] == _SETTINGS_FRAME
    except OSError:
        return False


def _heads_of_local_nodes() -> set[str]:
    return {
        word.removeprefix(_HEAD_FLAG)
        for each in psutil.process_iter(["name", "cmdline"])
        if each.info["name"] == "raylet"
        for word in each.info["cmdline"] or ()
        if word.startswith(_HEAD_FLAG)
    }
