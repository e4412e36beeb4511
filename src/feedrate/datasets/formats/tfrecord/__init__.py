"""TFRecord files, without TensorFlow. Protobuf is imported only once such a file is met."""

from feedrate.datasets.format import Dataset, Format, Found
from feedrate.datasets.formats.tfrecord.framing import starts_with_record


def _open(found: Found) -> Dataset:
    from feedrate.datasets.formats.tfrecord.tfrecord_dataset import TFRecordDataset

    return TFRecordDataset(found)


FORMAT = Format(
    name="tfrecord",
    title="TFRecord",
    recognises=lambda head, _: starts_with_record(head),
    open=_open,
    suffixes=(r"tfrec\w*",),
    may_be_compressed=True,
    may_be_empty=True,
)
