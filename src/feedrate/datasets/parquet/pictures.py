"""Pictures in Parquet columns, which nothing in a file declares."""

from functools import partial
from typing import Any

import pyarrow as pa

from feedrate.datasets.base import Chunk
from feedrate.datasets.images import decode_image, describe_image
from feedrate.datasets.sniff import image_kind
from feedrate.datasets.tally import Tally

# Formats whose first bytes will not start other data by chance.
_IMAGE_KINDS = ("png", "jpeg", "webp")


def may_hold_pictures(kind: Any) -> bool:
    """Binary, or the struct of `bytes` and `path` in which Hugging Face stores a picture."""
    if pa.types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}:
        kind = kind.field("bytes").type
    return kind in (pa.binary(), pa.large_binary())


def count_pictures(tally: Tally, chunk: Chunk, name: str, cells: list[Any]) -> None:
    pictures = [_picture_bytes(cell) for cell in cells]
    for form in filter(None, chunk.decoded(name, pictures, partial(describe_image, name))):
        tally.add(form, 1, 0)


def decode_cell(cell: Any) -> Any:
    """Anything else in the column is no error, and is delivered as it is."""
    picture = _picture_bytes(cell)
    return cell if picture is None else decode_image(picture)


def _picture_bytes(cell: Any) -> bytes | None:
    data: bytes | None = cell["bytes"] if isinstance(cell, dict) else cell
    return data if data and image_kind(data) in _IMAGE_KINDS else None
