"""Fingerprints of the records that a pipeline delivered, to tell whether a change kept them."""

from __future__ import annotations

from dataclasses import dataclass

# The second shows what an epoch keeps of the one before.
DIGESTED_EPOCHS = 2
# Of each epoch. It keeps a digest of the smallest records to a few seconds and megabytes.
MOST_DIGESTED_RECORDS = 200_000


class OpaqueError(Exception):
    """A part's contents cannot be read. The message is its type."""


class ResampledError(Exception):
    """The pipeline draws its records with replacement, so chance alone may repeat or lose some."""


@dataclass(frozen=True)
class RawArray:
    """An array of any library, in the form that is fingerprinted."""

    dtype: str
    shape: tuple[int, ...]
    # Its bytes, in row-major order.
    content: memoryview


@dataclass(frozen=True)
class EpochDigest:
    # A row of `Digest.columns` unsigned 32-bit numbers for each record, in the order of delivery.
    rows: bytes
    items: int
    # False for the start of an epoch that was too long to finish.
    whole: bool
    # The indices that its sampler gave, pickled. Only another trial opens them.
    indices: bytes | None = None


@dataclass(frozen=True)
class Digest:
    # One for each part of a record, such as its picture and its label.
    columns: int
    epochs: list[EpochDigest]
    # The types of the first item's parts, and their numbers of dimensions.
    structure: str
    # For each column, its keys in the item, where it has any.
    names: tuple[str, ...] = ()
    # The items that the pipeline says an epoch has. Infinite if it has no end.
    epoch_items: float | None = None
    # Whether its library knows how to leave its shuffles out.
    can_unshuffle: bool = False
    # Whether each record's randomness was tied to its index, and so to no particular worker.
    pinned: bool = False
    drew_random: bool = False
    # Two workers were seen to draw from one state of a generator of the dataset's own. Where it is
    # pinned, they may be of two epochs.
    owns_generator: bool = False
    # An item changed when the next one was made, so items cannot be made ahead or kept.
    reuses_buffers: bool = False
    # The type of a part whose contents cannot be read, and so are in no fingerprint.
    opaque: str | None = None
    # If so, nothing was read.
    is_resampled: bool = False
