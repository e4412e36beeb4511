"""Arrow IPC files and streams, which Feather and Hugging Face's `save_to_disk` write."""

import re

from feedrate.datasets.format import Dataset, Format, Found
from feedrate.datasets.signatures import ARROW_MAGIC

# A stream has no magic word. It starts with a marker, its schema's size, and an offset in that.
_STREAM = re.compile(rb"\xff\xff\xff\xff..[\0-\x0f]\0[\x04-\x40]\0\0\0", re.DOTALL)


def _open(found: Found) -> Dataset:
    from feedrate.datasets.formats.arrow_ipc.ipc_dataset import IpcDataset

    return IpcDataset(found)


FORMAT = Format(
    name="arrow",
    title="Arrow IPC",
    recognises=lambda head, _: head.startswith(ARROW_MAGIC) or bool(_STREAM.match(head)),
    open=_open,
    suffixes=("arrows?", "feather"),
    trailer=ARROW_MAGIC,
)
