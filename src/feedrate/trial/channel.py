"""Typed messages over a socket."""

import json
import select
import socket
import struct
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")
_LENGTH = struct.Struct("<Q")


class Channel(Generic[T]):
    """Reads no further than one message, so `select` on it tells whether another is waiting."""

    def __init__(self, connection: socket.socket, incoming: Any) -> None:
        self.connection = connection
        self._decoder: msgspec.msgpack.Decoder[T] = msgspec.msgpack.Decoder(incoming)

    def fileno(self) -> int:
        return self.connection.fileno()

    def send(self, message: msgspec.Struct) -> None:
        try:
            body = msgspec.msgpack.encode(message)
        except UnicodeEncodeError:  # a path that is not UTF-8, which only this encoder escapes
            body = json.dumps(msgspec.to_builtins(message)).encode()
        self.connection.sendall(_LENGTH.pack(len(body)) + body)

    def receive(self) -> T:
        """The next message. Raises EOFError once the other side has gone."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        body = self._read(length)
        if body.startswith(b"{"):  # in MessagePack, that would be a bare number
            message: T = msgspec.convert(json.loads(body), self._decoder.type)
            return message
        return self._decoder.decode(body)

    def has_message(self) -> bool:
        return bool(readable([self], 0))

    def _read(self, count: int) -> bytearray:
        data = bytearray()
        while len(data) < count:
            try:
                more = self.connection.recv(min(count - len(data), 1 << 20))
            except (ConnectionResetError, TimeoutError):
                more = b""
            if not more:
                raise EOFError
            data += more
        return data


def readable(sources: list[Any], timeout_seconds: float) -> list[Any]:
    """`select.select` without its limit on the descriptors' numbers."""
    poll = select.poll()
    for source in sources:
        poll.register(source, select.POLLIN)
    ready = {number for number, _ in poll.poll(max(timeout_seconds, 0) * 1000)}
    return [source for source in sources if source.fileno() in ready]
