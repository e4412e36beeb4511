"""Arrow IPC files and streams, which Feather and Hugging Face's `save_to_disk` write."""

from feedrate.datasets.format import Dataset, Format, Found
from feedrate.datasets.signatures import ARROW_MAGIC, ARROW_START


def _open(found: Found) -> Dataset:
    from feedrate.datasets.formats.arrow_ipc.ipc_dataset import IpcDataset

    return IpcDataset(found)


FORMAT = Format(
    name="arrow",
    title="Arrow IPC",
    recognises=lambda head, _: bool(ARROW_START.match(head)),
    open=_open,
    suffixes=("arrows?", "feather"),
    trailer=ARROW_MAGIC,
    gives_way=True,
)
