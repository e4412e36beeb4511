"""A record is its length (8 bytes), that length's checksum (4), the data, and its checksum (4)."""

from typing import Any

from google_crc32c import value as crc32c

HEADER_BYTES = 12
FOOTER_BYTES = 4
# Part of the format: TensorFlow rotates each CRC-32C and adds this.
_MASK_DELTA = 0xA282EAD8


def mask(crc: Any) -> Any:
    """Of one number, or of an array of 64-bit ones."""
    return (((crc >> 15) | (crc << 17)) + _MASK_DELTA) & 0xFFFFFFFF


def checksum(data: bytes) -> bytes:
    return int(mask(crc32c(data))).to_bytes(4, "little")


def starts_with_record(head: bytes) -> bool:
    return len(head) >= HEADER_BYTES and checksum(head[:8]) == head[8:HEADER_BYTES]


def framed(data: bytes) -> bytes:
    length = len(data).to_bytes(8, "little")
    return length + checksum(length) + data + checksum(data)
