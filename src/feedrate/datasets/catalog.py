"""Open a dataset: find its files, decide its format, and pass over what is not data."""

import importlib
import os
import re
from collections import defaultdict

from msgspec.structs import replace

from feedrate.datasets.base import Dataset, Found
from feedrate.datasets.discovery import Listing, find_files
from feedrate.datasets.limits import damaged
from feedrate.datasets.sniff import IMAGE_SUFFIXES, sniff, unread_compression
from feedrate.datasets.storage import DataFile, map_files
from feedrate.datasets.suspicions import suspicions
from feedrate.errors import DataError

# Each module has `load(Found) -> Dataset`, and is imported only when its format is met.
_FORMATS = {
    "tfrecord": "feedrate.datasets.tfrecord.dataset",
    "parquet": "feedrate.datasets.parquet.loading",
    "webdataset": "feedrate.datasets.webdataset.dataset",
    "image-folder": "feedrate.datasets.image_folder",
}
_KNOWN = "TFRecord, Parquet, Petastorm, WebDataset tars and folders of images"
_SIDE_FILE = re.compile(
    r"(readme|licen[cs]e|notice)(\.\w+)?|.*(_\$folder\$"
    r"|\.(md|rst|txt|json|jsonl|ya?ml|toml|[ct]sv|xml|html|pbtxt|log|py|sh|crc|md5|idx|index))",
    re.IGNORECASE,
)
_DATA_NAME = re.compile(r".*(\.(tfrec\w*|parquet|pq|tar|tgz)\b|-\d+-of-\d+).*", re.IGNORECASE)


def open_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Open a file, a folder, a glob, a shard spec or a URL, without reading whole files."""
    listing = find_files(os.fspath(path))
    kinds = _by_kind(listing)
    if pointers := [file for file in kinds.pop("lfs", []) if not _is_side_file(file)]:
        raise DataError(
            f"{pointers[0].name} is a Git LFS pointer, not the data. Fetch that with: git lfs pull"
        )
    format_name = _one_format(listing, kinds)
    files = kinds.pop(format_name)
    shapes = {_name_shape(file) for file in files}
    strangers = []
    for kind, others in kinds.items():
        for file in others:
            if not listing.exact and _is_side_file(file):
                continue
            # A damaged shard is as unrecognisable as a stray file. Only its name tells them apart.
            is_shard = _name_shape(file) in shapes or _has_data_name(file)
            if not (listing.exact or is_shard or _ends_as_parquet(file, format_name)):
                strangers.append(file)
            elif kind == "empty" and format_name == "tfrecord":
                files.append(file)
            else:
                reason = "it is empty" if kind == "empty" else "it has no valid header"
                raise damaged(file.name, 0, 0, f"{reason}, unlike the {format_name} files by it")
    warnings = list(suspicions(listing, format_name, files))
    if strangers:
        warnings.append(
            f"Passed over {len(strangers)} of the files as not {format_name}, "
            f"such as {strangers[0].name}."
        )
    files.sort(key=lambda file: file.relative)
    passed_over = len(listing.hidden) + len(listing.files) - len(files)
    found = Found(
        listing.name, listing.root, tuple(files), passed_over, tuple(warnings), listing.exact
    )
    dataset: Dataset = importlib.import_module(_FORMATS[format_name]).load(found)
    return dataset


def _by_kind(listing: Listing) -> dict[str, list[DataFile]]:
    kinds: dict[str, list[DataFile]] = defaultdict(list)
    named_images = [file for file in listing.files if _has_image_name(file)]
    unsure = listing.files
    # Opening each of a million images would take minutes; decoding goes by content anyway.
    if named_images and sniff(named_images[0])[0] == "image-folder":
        kinds["image-folder"] = named_images
        unsure = [file for file in unsure if not _has_image_name(file)]
    for file, (kind, compression) in zip(unsure, map_files(sniff, unsure), strict=True):
        kinds[kind].append(replace(file, compression=compression))
    return kinds


def _one_format(listing: Listing, kinds: dict[str, list[DataFile]]) -> str:
    formats = [name for name in _FORMATS if name in kinds]
    if len(formats) > 1 and "image-folder" in formats:
        # A few pictures beside shards illustrate them; many beside one archive are the data.
        formats.remove("image-folder")
        if len(kinds["image-folder"]) > 10 * sum(len(kinds[name]) for name in formats):
            formats.append("image-folder")
    if len(formats) > 1:
        examples = " and ".join(f"{name} ({kinds[name][0].name})" for name in formats)
        raise DataError(f"{listing.name} mixes {examples}. Name one of them by a folder or a glob.")
    if formats:
        return formats[0]
    unknown = [f for f in kinds.get("unknown", []) if listing.exact or not _is_side_file(f)]
    for file in unknown[:1]:
        if packing := unread_compression(file):
            raise DataError(
                f"{file.name} is compressed with {packing}, and feedrate reads only gzip and "
                "zlib. Unpack it first."
            )
    if suspects := [file for file in unknown if _has_data_name(file)]:
        raise damaged(suspects[0].name, 0, 0, "it has no valid header: a bad checksum, or cut off")
    if "empty" in kinds and not unknown:
        raise DataError(f"{listing.name} holds no records: its files are empty. Write it again.")
    raise DataError(f"{listing.name} holds no data in a known format. feedrate reads {_KNOWN}.")


def _base(file: DataFile) -> str:
    return file.relative.rpartition("/")[2]


def _name_shape(file: DataFile) -> str:
    """The name without its numbers, hashes and UUIDs."""
    return re.sub(r"[0-9a-f]*\d[0-9a-f]*|\b[a-f]{4}\b", "0", _base(file))


def _ends_as_parquet(file: DataFile, format_name: str) -> bool:
    if format_name != "parquet" or file.size_bytes < 4:
        return False
    return b"".join(file.ranges([(file.size_bytes - 4, 4)])) == b"PAR1"


def _is_side_file(file: DataFile) -> bool:
    return _SIDE_FILE.fullmatch(_base(file)) is not None


def _has_data_name(file: DataFile) -> bool:
    return _DATA_NAME.fullmatch(_base(file)) is not None and not _has_image_name(file)


def _has_image_name(file: DataFile) -> bool:
    return file.relative.rpartition(".")[2].lower() in IMAGE_SUFFIXES
