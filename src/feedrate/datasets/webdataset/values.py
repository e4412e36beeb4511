"""What a member's suffix says about its bytes. An unknown suffix, .pkl among them, stays bytes."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from feedrate.datasets.arrays import decode_npy
from feedrate.datasets.columns import Column, objects, stacked, with_gaps
from feedrate.datasets.compression import gunzip
from feedrate.datasets.faults import Damage, OverLimit, Unsupported
from feedrate.datasets.images import decode_image, describe_image
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.sniff import IMAGE_SUFFIXES
from feedrate.model.dataset import Field

# The suffixes that the webdataset package decodes by default.
_TYPES = {
    **dict.fromkeys(("cls", "cls2", "class", "count", "index", "inx", "id"), "int64"),
    **dict.fromkeys(("txt", "text", "transcript"), "string"),
    **dict.fromkeys(("json", "jsn"), "json"),
    **dict.fromkeys(IMAGE_SUFFIXES, "image"),
    "npy": "npy",
}
_AS_STORED = "Leave the field out with --fields, or take its bytes with --set decode=False."
_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "int64": lambda data: np.int64(int(data)),
    "string": bytes.decode,
    "json": json.loads,
    "image": decode_image,
    "npy": decode_npy,
    "bytes": bytes,
}


def _type(name: str) -> tuple[str, bool]:
    """Also whether the member is gzipped."""
    name = name.lower()
    suffix = name.removesuffix(".gz").rpartition(".")[2]
    return _TYPES.get(suffix, "bytes"), name.endswith(".gz")


def decoder(name: str) -> Callable[[bytes], Any]:
    type_name, gzipped = _type(name)

    def decode(data: bytes) -> Any:
        try:
            return _DECODERS[type_name](gunzip(data) if gzipped else data)
        except RecursionError:
            raise OverLimit("the JSON nests deeper than Python can parse", _AS_STORED) from None
        except (ValueError, OverflowError) as error:
            reason = f"the bytes are no {type_name} ({str(error)[:100]})"
            # A class's name in a .cls, or Latin-1 in a .txt, breaks only a convention.
            fault = Damage(reason) if type_name == "json" else Unsupported(reason, _AS_STORED)
            raise fault from None

    return decode


def as_column(name: str, values: list[Any], options: ReadOptions) -> Column:
    type_name, _ = _type(name)
    if type_name == "int64":
        present = np.array([value for value in values if value is not None], np.int64)
        return with_gaps(present, np.array([value is None for value in values]))
    return stacked(values, options) if type_name in ("image", "npy") else objects(values)


def describe(name: str, data: bytes) -> Field:
    type_name, gzipped = _type(name)
    if type_name == "image":
        return describe_image(name, gunzip(data) if gzipped else data)
    if type_name == "npy":
        array = decoder(name)(data)
        return Field(name=name, type=array.dtype.name, shape=array.shape, encoding="npy")
    return Field(name=name, type=type_name, shape=(), encoding="gzip" if gzipped else None)
