"""What the engines tell TensorFlow, as plain data. Importing this does not import TensorFlow."""

from dataclasses import dataclass

from feedrate.model.dataset import Field


@dataclass(frozen=True)
class Features:
    """Of a TFRecord dataset. One with a shape is parsed as dense, and any other as sparse."""

    context: tuple[Field, ...]
    sequences: tuple[Field, ...]


@dataclass(frozen=True)
class Shuffling:
    """The sizes of a random shuffle queue, in records."""

    capacity: int
    min_after_dequeue: int
