"""Work out the fields of a format that declares none, from the records seen."""

from collections import Counter
from dataclasses import replace

from feedrate.datasets.base import Chunk
from feedrate.datasets.faults import Fault
from feedrate.datasets.limits import check_field_count
from feedrate.model.dataset import Field

Shape = tuple[int | None, ...]


class Tally:
    def __init__(self) -> None:
        self._records = 0
        self._fields: dict[str, Field] = {}
        self._present: Counter[str] = Counter()
        self._stored_bytes: Counter[str] = Counter()

    def add(self, field: Field, present: int, stored_bytes: int) -> None:
        """`present` more records have a value that `field` describes."""
        if not self._present[field.name]:
            self._fields[field.name] = field
        elif present and field != (known := self._fields[field.name]):
            self._fields[field.name] = replace(
                known,
                type=known.type if known.type == field.type else "mixed",
                shape=_common_shape(known.shape, field.shape),
                encoding=known.encoding if known.encoding == field.encoding else "mixed",
            )
        self._present[field.name] += present
        self._stored_bytes[field.name] += stored_bytes

    def close_chunk(self, chunk: Chunk) -> None:
        self._records += len(chunk)
        try:
            check_field_count(len(self._fields))
        except Fault as fault:
            raise chunk.error(0, fault) from None

    def fields(self, complete: bool = True) -> list[Field]:
        """From only the first records, shares and the absence of gaps are not known."""
        total_bytes = sum(self._stored_bytes.values())
        return [
            replace(
                field,
                optional=self._present[name] < self._records or (False if complete else None),
                share=self._stored_bytes[name] / total_bytes if complete and total_bytes else None,
            )
            for name, field in sorted(self._fields.items())
        ]


def _common_shape(first: Shape | None, second: Shape | None) -> Shape | None:
    if first is None or second is None:
        return None
    # A scalar is a list of one, and a grey picture has one channel.
    rank = max(len(first), len(second))
    first, second = ((*shape, *[1] * (rank - len(shape))) for shape in (first, second))
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))
