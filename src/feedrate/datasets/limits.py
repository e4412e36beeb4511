"""Bounds on untrusted input, each well above what real data needs."""

from feedrate.datasets.faults import OverLimit

# Half of what protobuf can parse at all, and hundreds of times a video clip or a CT volume.
MAX_RECORD_BYTES = 1 << 30
# Deflate peaks at 1032 to 1, on one repeated byte. Small files of blank masks come near that,
# so the ratio counts only once the output is large enough to do harm.
MAX_EXPANSION_RATIO = 1000
EXPANSION_FREE_BYTES = 256 << 20
# Zstandard shrinks raw masks far more, and a Parquet column is unpacked a page at a time. The
# format's largest page is this size.
PARQUET_FREE_BYTES = 2 << 30
# A pickled Petastorm schema takes about 200 bytes a field and nests about 10 deep.
MAX_SCHEMA_BYTES = 4 << 20
MAX_SCHEMA_DEPTH = 64
# The widest public tables have a few thousand columns.
MAX_FIELDS = 20_000
# A shard's name has five digits for the count.
MAX_SHARDS = 99_999


def check_record_size(size_bytes: int) -> None:
    if size_bytes > MAX_RECORD_BYTES:
        raise OverLimit(f"a record of {size_bytes} bytes is over the limit of {MAX_RECORD_BYTES}")


def check_expansion(packed_bytes: int, unpacked_bytes: int, free_bytes: int | None = None) -> None:
    if unpacked_bytes > max(free_bytes or EXPANSION_FREE_BYTES, packed_bytes * MAX_EXPANSION_RATIO):
        raise OverLimit(
            f"{packed_bytes} bytes expand to {unpacked_bytes}, "
            f"over the limit of {MAX_EXPANSION_RATIO} to 1"
        )


def check_field_count(count: int) -> None:
    if count > MAX_FIELDS:
        raise OverLimit(f"{count} fields are over the limit of {MAX_FIELDS}")
