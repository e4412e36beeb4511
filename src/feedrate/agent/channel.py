"""Messages over a socket, between feedrate and the processes that it has started."""

from __future__ import annotations

import enum
import io
import numbers
import pickle
import select
import socket
import struct
import sys
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_LENGTH = struct.Struct("<Q")
# The newest that Python 3.9 reads.
_PROTOCOL = 5
# With the other side gone, SIGPIPE would kill a script that no longer ignores it.
NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)
# This package as it is installed, and as it is loaded by its path.
_NAMES = ("feedrate.agent.", "_feedrate_agent.")


def encode(message: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file, _PROTOCOL).dump(message)
    return file.getvalue()


def decode(body: bytes) -> Any:
    return _Unpickler(io.BytesIO(body)).load()


class _Pickler(pickle.Pickler):
    """Sends a user's or a library's own kind of number or text as the built-in one."""

    def reducer_override(self, value: Any) -> Any:
        """Is not asked about the built-in types themselves."""
        if isinstance(value, enum.Enum):
            return _as_it_is, (value.value,)
        if isinstance(value, str):
            return _as_it_is, (str.__str__(value),)
        if isinstance(value, numbers.Real):
            return _as_it_is, (int(value) if isinstance(value, numbers.Integral) else float(value),)
        if isinstance(value, getattr(sys.modules.get("numpy"), "bool_", ())):
            return _as_it_is, (bool(value),)
        return NotImplemented


def _as_it_is(value: T) -> T:
    return value


class _Unpickler(pickle.Unpickler):
    """Builds feedrate's own records and nothing else, so that no message imports a framework."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(_NAMES):
            module = f"{__package__}.{module.partition('agent.')[2]}"
        elif not module.startswith("feedrate."):
            raise pickle.UnpicklingError(f"A message holds a {module}.{name}.")
        return super().find_class(module, name)


class Channel(Generic[T]):
    """Reads no further than one message, so `select` on it tells whether another is waiting."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection

    def fileno(self) -> int:
        return self.connection.fileno()

    def send(self, message: object) -> None:
        body = encode(message)
        self.connection.sendall(_LENGTH.pack(len(body)) + body, NO_SIGNAL)

    def receive(self) -> T:
        """The next message. Raises EOFError once the other side has gone."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        message: T = decode(self._read(length))
        return message

    def has_message(self) -> bool:
        return bool(readable([self], 0))

    def _read(self, count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            try:
                more = self.connection.recv(min(count - len(data), 1 << 20))
            except (ConnectionResetError, TimeoutError):
                more = b""
            if not more:
                raise EOFError
            data += more
        return bytes(data)


def readable(sources: list[Any], timeout_seconds: float) -> list[Any]:
    """`select.select` without its limit on the descriptors' numbers."""
    poll = select.poll()
    for source in sources:
        poll.register(source, select.POLLIN)
    ready = {number for number, _ in poll.poll(max(timeout_seconds, 0) * 1000)}
    return [source for source in sources if source.fileno() in ready]
