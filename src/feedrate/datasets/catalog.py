"""Open a dataset: find its files, decide which of them are the data, and hand them to their format.

Pictures are the one format known here by name, since any folder may hold a few as its figures.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, permutations

from feedrate.agent.errors import DamageError, DataError, StorageError, UnsupportedError
from feedrate.datasets.compression import content
from feedrate.datasets.discovery import Listing, find_files
from feedrate.datasets.faults import OWN_LOADER, Damage, Fault, Unsupported
from feedrate.datasets.folder_stores import STORES, store_of, stores_in
from feedrate.datasets.format import Dataset, Format, Found
from feedrate.datasets.formats.image_folder import FORMAT as PICTURES
from feedrate.datasets.formats.table import FORMATS, sniff
from feedrate.datasets.signatures import (
    EMPTY,
    GIT_LFS,
    JSON_DOCUMENT,
    JSON_LINES_SUFFIXES,
    UNKNOWN,
    WEB_PAGE,
    Family,
    Unread,
    is_named_as_image,
    plain_suffix,
)
from feedrate.datasets.storage import DataFile, map_files

_TITLES = [each.title for each in FORMATS]
_KNOWN = f"feedrate reads {', '.join(_TITLES[:-1])} and {_TITLES[-1]}."
# The formats that pack many records into a file.
_PACKED = [each for each in FORMATS if each is not PICTURES]
# It has no magic number, so it goes by its suffix.
_FFCV = Unread("an FFCV dataset")
_TEXT = Unread("text", Family.UNNAMED)
_TEXT_NAME = re.compile(
    r"(readme|licen[cs]e|notice)(\.\w+)?|.*(_\$folder\$"
    r"|\.(md|rst|txt|json|jsonl|ya?ml|toml|[ct]sv|xml|html|pbtxt|log|py|ipynb|sh"
    r"|crc|md5|idx|index))",
    re.IGNORECASE,
)
_TEXT_TABLE_SUFFIXES = (*JSON_LINES_SUFFIXES, "csv", "tsv")
# A word in a path by which a file says that it is about the data.
_SIDE_WORD = re.compile(
    r"(?<![a-z])(meta(data)?|labels?|annotations?|captions?|index|indexes|indices|manifest"
    r"|classes|categories|attributes|schema|splits?|stats|statistics|info|vocab)(?![a-z])",
    re.IGNORECASE,
)
_SHARD = re.compile(r"(?P<stem>.*)-\d+-of-(?P<count>\d{1,9})")
_SUFFIXES = "|".join(suffix for each in FORMATS for suffix in each.suffixes)
_FORMAT_SUFFIX = re.compile(rf"\.({_SUFFIXES})(?![a-z])", re.IGNORECASE)
_CLAIMS_A_FORMAT = re.compile(rf"{_FORMAT_SUFFIX.pattern}[-_\d]*(of-\d+)?(\.gz)?$", re.IGNORECASE)
# Judged from public dataset folders: up to this many files for each shard are strays, such as a
# README's figures, if they hold under one part in this many of the bytes.
_FEW = 10
# Below this, size says nothing: a plot can outweigh a small table.
_SMALL_BYTES = 1 << 20

Kind = Format | Unread
Kinds = dict[Kind, list[DataFile]]


def open_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Open a file, a folder, a glob, a shard spec or a URL, without reading whole files."""
    listing = find_files(os.fspath(path))
    kinds = _by_kind(listing)
    if pointers := kinds.get(GIT_LFS):
        raise DataError(
            f"{pointers[0].name} is a Git LFS pointer, not the data. Fetch that with: git lfs pull"
        )
    chosen = _one_format(listing, kinds)
    files = kinds.pop(chosen)
    if chosen.may_be_empty:
        shapes = set(map(_name_shape, files))
        empty = kinds.pop(EMPTY, [])
        files += [file for file in empty if _is_shard(listing, file, shapes)]
        kinds[EMPTY] = [file for file in empty if not _is_shard(listing, file, shapes)]
    strays = _strays(listing, kinds, chosen, files)
    sides = [] if listing.exact else _side_tables(listing, chosen, files)
    order = {file.path: position for position, file in enumerate(listing.files)}
    files = sorted(set(files) - set(sides), key=lambda file: order[file.path])
    warnings = list(_missing_shards(listing, files))
    tables = [f for f in kinds.get(_TEXT, []) if _is_text_table(f) and not _is_side(f)]
    # A table's export or its labels are worth no word, unless they may have been meant.
    is_slight = chosen is PICTURES and len(files) <= _FEW
    strays += tables if is_slight or _bytes(tables) > max(_bytes(files), _SMALL_BYTES) else []
    for others, why in ((strays, f"not {chosen.name}"), (sides, "side files with other fields")):
        if others:
            warnings.append(
                f"Passed over {len(others)} of the files as {why}, such as {others[0].name}."
            )
    return _load(listing, chosen, files, warnings)


def _load(
    listing: Listing, chosen: Format, files: Sequence[DataFile], warnings: Sequence[str] = ()
) -> Dataset:
    passed_over = len(listing.hidden) + len(listing.files) - len(files)
    found = Found(
        listing.name, listing.root, tuple(files), passed_over, tuple(warnings), listing.exact
    )
    return chosen.open(found)


def _by_kind(listing: Listing) -> Kinds:
    kinds: Kinds = defaultdict(list)
    stores = stores_in(listing)
    named_images, unsure = [], []
    for file in listing.files:
        if stores and (store := store_of(file, stores)):
            kinds[store].append(file)
        elif is_named_as_image(file.relative):
            named_images.append(file)
        else:
            unsure.append(file)
    # Opening each of a million images would take minutes; decoding goes by content anyway.
    if any(sniff(file)[0] is PICTURES for file in named_images[:_FEW]):
        kinds[PICTURES] = named_images
    else:
        unsure += named_images
    for file, (kind, compression) in zip(unsure, map_files(sniff, unsure), strict=True):
        is_text = kind.is_text if isinstance(kind, Format) else _TEXT_NAME.fullmatch(_base(file))
        if is_text and not listing.exact:
            kind = _TEXT
        elif kind is UNKNOWN and file.relative.endswith(".beton"):
            kind = _FFCV
        elif (
            is_text
            and len(unsure) == 1
            and _is_document(replace(file, compression=compression), kind)
        ):
            kind = JSON_DOCUMENT
        kinds[kind].append(replace(file, compression=compression))
    return dict(kinds)


def _one_format(listing: Listing, kinds: Kinds) -> Format:
    """The kind of file that is the data. Side files are that only where nothing displaces them."""
    main, sides = _candidates(kinds)
    if sides:
        side_files = list(chain(*sides.values()))
        others = {
            k: f for k, f in main.items() if k is not UNKNOWN or _rivals(k, f, None, side_files)
        }
        if not any(_displaces(kind, files, side_files) for kind, files in others.items()):
            if PICTURES in others and len(side_files) == 1:
                raise _mixed(listing, sides | {PICTURES: others[PICTURES]})
            main = sides
    formats = sorted((each for each in FORMATS if each in main), key=lambda each: each.gives_way)
    if not formats and (tables := _text_tables(kinds, main or kinds)):
        taken = set(chain(*tables.values()))
        kinds |= {**tables, _TEXT: [file for file in kinds[_TEXT] if file not in taken]}
        return _one_format(listing, kinds)
    if not formats:
        raise _nothing_to_read(listing, main or kinds)
    chosen = formats[0]
    for kind, files in main.items():
        if kind is not chosen and _rivals(kind, files, chosen, main[chosen]):
            raise _mixed(listing, {chosen: main[chosen], kind: files})
    return chosen


def _text_tables(kinds: Kinds, rivals: Kinds) -> Kinds:
    """The text files that are data, by format, unless they are the lesser part of a known store."""
    texts = [file for file in kinds.get(_TEXT, []) if file.size_bytes]
    sniffed = {file: kind for file, (kind, _) in zip(texts, map_files(sniff, texts), strict=True)}
    tables: Kinds = defaultdict(list)
    shapes: set[str] = set()
    # Largest first, so that a shard of one line is known by the name of a longer one.
    for file in sorted(texts, key=lambda file: -file.size_bytes):
        kind, is_shard = sniffed[file], _name_shape(file) in shapes
        if isinstance(kind, Format) and (is_shard or not _is_document(file, kind)):
            tables[kind].append(file)
            shapes.add(_name_shape(file))
    for file, kind in sniffed.items() if tables else ():
        is_named = _name_shape(file) in shapes or (_is_text_table(file) and not _is_side(file))
        if is_named and isinstance(kind, Unread) and kind is not EMPTY:
            reason = "it is no UTF-8 text of records, unlike the files by it"
            raise Damage(reason).at(file.name, 0, 0)
    known = (rivals[kind] for kind in rivals if kind not in (_TEXT, UNKNOWN, PICTURES))
    return (
        {}
        if max(map(_bytes, known), default=0) > _bytes(list(chain(*tables.values())))
        else dict(tables)
    )


def _is_document(file: DataFile, kind: Kind) -> bool:
    """Whether it is one line of JSON that is not named as records, as settings and COCO are."""
    if isinstance(kind, Unread) or plain_suffix(file.relative) in _TEXT_TABLE_SUFFIXES:
        return False
    last = b""
    # A damaged stream is the reader's to report.
    with suppress(Fault):
        for piece in content(file, 1):
            if re.search(rb"[\r\n]\s*\S", last + piece if last else piece.lstrip()):
                return False
            last = piece[len(piece.rstrip()) - 1 :] if piece.strip() else last + piece
        return True
    return False


def _candidates(kinds: Kinds) -> tuple[Kinds, Kinds]:
    """The files that may be data, and the formats of which there are only side files."""
    main = {kind: files for kind, files in kinds.items() if kind is not EMPTY}
    packed = [each for each in _PACKED if each in kinds]
    for kind in main.keys() - {PICTURES, *STORES.values()}:
        main[kind] = [file for file in main[kind] if not _is_side(file)]
    if len(texts := main.get(_TEXT, [])) <= _FEW:
        main[_TEXT] = [file for file in texts if _is_text_table(file)]
    for side, data in permutations(packed, 2):
        if side.side_file_of == data.name:
            names = {os.path.splitext(file.relative)[0] for file in kinds[data]}
            main[side] = [f for f in main[side] if os.path.splitext(f.relative)[0] not in names]
    if PICTURES in main and any(main[kind] for kind in packed):
        main[PICTURES] = [file for file in main[PICTURES] if "/_" not in f"/{file.relative}"]
    sides: Kinds = {kind: kinds[kind] for kind in packed if not main[kind]}
    return {kind: files for kind, files in main.items() if files}, sides


def _displaces(kind: Kind, files: list[DataFile], sides: list[DataFile]) -> bool:
    """Whether these are plainly what the side files are about. A name alone can mislead."""
    if _are_few(files, sides):
        return False
    return kind in _PACKED or len(files) >= len(sides) or _bytes(files) > _bytes(sides)


def _rivals(kind: Kind, files: list[DataFile], chosen: Format | None, data: list[DataFile]) -> bool:
    """Whether these files could be the dataset just as well as `data`, of the format `chosen`."""
    if isinstance(kind, Format) and kind in _PACKED:
        shapes = set(map(_name_shape, data))
        if not kind.gives_way or any(_name_shape(file) in shapes for file in files):
            return True
    if kind is _TEXT and chosen is not PICTURES:
        # A table's export, or its labels.
        return False
    unpaired = files
    if chosen is PICTURES:
        # An annotation of one picture bears its name.
        stems = set(map(_stem, data))
        unpaired = [file for file in files if _stem(file) not in stems]
    if kind is UNKNOWN:
        # Those named like the shards are damaged ones.
        shapes = set(map(_name_shape, data))
        files = unpaired = [file for file in unpaired if _name_shape(file) not in shapes]
    if _bytes(unpaired if kind is _TEXT else files) > max(2 * _bytes(data), _SMALL_BYTES):
        return True
    if kind is UNKNOWN and len(unpaired) <= _FEW:
        return False
    if chosen is PICTURES and len(data) <= _FEW:
        # So few may be the figures of whatever else is there.
        return len(unpaired) >= len(data)
    # Lists of splits and of classes may outnumber the pictures of a sample.
    return kind is not _TEXT and len(unpaired) > len(data) and not _are_few(unpaired, data)


def _are_few(files: list[DataFile], beside: list[DataFile]) -> bool:
    are_light = max(_bytes(files) * _FEW, _SMALL_BYTES) < _bytes(beside)
    return are_light and len(files) <= _FEW * len(beside)


def _bytes(files: list[DataFile]) -> int:
    return sum(file.size_bytes for file in files)


def _mixed(listing: Listing, two: Kinds) -> DataError:
    if tables := _text_tables(two, {}):
        two = {kind: files for kind, files in two.items() if kind is not _TEXT} | tables
    examples = " and ".join(f"{_noun(kind)} ({files[0].name})" for kind, files in two.items())
    names = [_glob_for(files) for kind, files in two.items() if isinstance(kind, Format)]
    unread = "" if len(names) > 1 else f" feedrate does not read the second. {OWN_LOADER}"
    return DataError(
        f"{listing.name} mixes {examples}, and either could be the dataset. "
        f"Name one by a folder or a glob, such as {' or '.join(names)}.{unread}"
    )


def _noun(kind: Kind) -> str:
    if isinstance(kind, Unread):
        return kind.plural or kind.name
    return "pictures" if kind is PICTURES else kind.name


def _glob_for(files: list[DataFile]) -> str:
    if len(files) == 1:
        return repr(files[0].name)
    suffix = os.path.splitext(files[0].relative)[1]
    root = files[0].name.removesuffix(files[0].relative)
    folder = os.path.commonpath([os.path.dirname(file.relative) for file in files])
    if folder and not all(file.relative.endswith(suffix) for file in files):
        return repr(root + folder)
    starts = {re.split(r"\d", _stem(file))[0] for file in files}
    start = starts.pop() if len(starts) == 1 else ""
    return repr(f"{root}{folder}{'/' * bool(folder)}**/{start}*{suffix}")


def _nothing_to_read(listing: Listing, kinds: Kinds) -> DataError:
    for file in kinds.get(UNKNOWN, []):
        if _CLAIMS_A_FORMAT.search(_base(file)):
            return Damage("it has no valid header: a bad checksum, or cut off").at(file.name, 0, 0)
    if set(kinds) - {_TEXT} == {EMPTY}:
        return DataError(f"{listing.name} holds no records: its files are empty. Write it again.")
    kind = max(kinds, key=lambda kind: _bytes(kinds[kind]))
    if isinstance(kind, Unread) and kind.family in (Family.FOLDER, Family.TABLE):
        reason = f"it {'is' if '' in stores_in(listing) else 'holds'} {kind.name}"
        if kind.family is Family.FOLDER:
            return Unsupported(reason, f"{_KNOWN} {OWN_LOADER}").of(listing.name)
        return Unsupported(
            f"{reason}, and only its log says which rows are still part of it",
            f"{OWN_LOADER} To read all its files regardless, name them: "
            f"'{listing.name.rstrip('/')}/**/*.parquet'",
        ).of(listing.name)
    if isinstance(kind, Unread) and kind.family is not Family.UNNAMED:
        return _other_format(kinds[kind][0], kind)
    return UnsupportedError(
        f"{listing.name} holds no data in a known format. {_KNOWN} {OWN_LOADER}"
    )


def _other_format(file: DataFile, kind: Unread) -> DataError:
    if kind is WEB_PAGE:
        return DataError(
            f"{file.name} is a web page, not the data. Check its address and access. "
            "A folder's URL ends with a slash."
        )
    # Unpacking helps only where a format that is read may lie within.
    is_packed_format = kind.family is Family.COMPRESSION and _FORMAT_SUFFIX.search(_base(file))
    if is_packed_format or kind.family is Family.ARCHIVE:
        return Unsupported(f"it is {kind.name}", f"Unpack it first. {OWN_LOADER}").of(file.name)
    return Unsupported(f"it is {kind.name}", f"{_KNOWN} {OWN_LOADER}").of(file.name)


def _strays(listing: Listing, kinds: Kinds, chosen: Format, data: list[DataFile]) -> list[DataFile]:
    """The files of other kinds that are worth a word. One that belongs to the data is an error."""
    kinds = {kind: files for kind, files in kinds.items() if kind is not _TEXT and files}
    shapes = set(map(_name_shape, data)) if kinds else set()
    for kind, files in kinds.items():
        if kind in (UNKNOWN, EMPTY):
            for file in files:
                if _is_shard(listing, file, shapes) or _ends_with(file, chosen.trailer):
                    reason = "it is empty" if kind is EMPTY else "it has no valid header"
                    damage = Damage(f"{reason}, unlike the {chosen.name} files by it")
                    raise damage.at(file.name, 0, 0)
        elif isinstance(kind, Unread) and kind not in STORES.values():
            are_pictures = chosen is PICTURES and kind.family is Family.PICTURE
            are_packed = kind.family in (Family.COMPRESSION, Family.ARCHIVE)
            # A depth map bears the name of its picture, and is no record that would be left out.
            stems = set(map(_stem, data)) if are_pictures else set()
            for file in files:
                is_record = are_pictures and _stem(file) not in stems
                is_packed = are_packed and _name_shape(file).rpartition(".")[0] in shapes
                if listing.exact or is_record or is_packed or _name_shape(file) in shapes:
                    raise _other_format(file, kind)
    return list(chain(*kinds.values()))


def _side_tables(listing: Listing, chosen: Format, files: list[DataFile]) -> list[DataFile]:
    """Those named as side files, in the data's own format, whose fields are not the data's."""
    named: dict[str, list[DataFile]] = defaultdict(list)
    for file in files if chosen is not PICTURES else ():
        named[_name_shape(file) if _is_side(file) else ""].append(file)
    if not (data := named.pop("", None)) or not named:
        return []

    def fields(some: list[DataFile]) -> set[str]:
        return {field.name for field in _load(listing, chosen, some).fields}

    wanted, sides = fields(data), []
    for group in named.values():
        try:
            differs = fields(group) != wanted
        except (StorageError, DamageError):
            raise
        except DataError:
            differs = True
        sides += group if differs else []
    return sides


def _missing_shards(listing: Listing, files: Sequence[DataFile]) -> Iterator[str]:
    # A glob or a single file leaves shards out on purpose.
    if not listing.exact and not listing.is_glob:
        shards = (_SHARD.match(file.relative) for file in files)
        found = Counter((shard["stem"], int(shard["count"])) for shard in shards if shard)
        for (stem, count), present in found.items():
            if present < count:
                yield f"Only {present} of the {count} shards of {stem} are here."


def _base(file: DataFile) -> str:
    return file.relative.rpartition("/")[2]


def _stem(file: DataFile) -> str:
    return _base(file).partition(".")[0]


def _name_shape(file: DataFile) -> str:
    """The name without its numbers, hashes and UUIDs."""
    return re.sub(r"[0-9a-f]*\d[0-9a-f]*|\b[a-f]{4}\b", "0", _base(file))


def _is_text_table(file: DataFile) -> bool:
    """By its name. A plain .json is more often settings or annotations."""
    suffix = plain_suffix(file.relative)
    return suffix in _TEXT_TABLE_SUFFIXES or (suffix == "json" and file.compression != "none")


def _is_side(file: DataFile) -> bool:
    # In a folder such as label=cat or split=train, the word is a column's name.
    return any(_SIDE_WORD.search(part) for part in file.relative.split("/") if "=" not in part)


def _is_shard(listing: Listing, file: DataFile, shapes: set[str]) -> bool:
    """A damaged shard is as unrecognisable as a stray file. Only its name tells them apart."""
    return (
        listing.exact or _name_shape(file) in shapes or bool(_CLAIMS_A_FORMAT.search(_base(file)))
    )


def _ends_with(file: DataFile, trailer: bytes) -> bool:
    if not 0 < len(trailer) <= file.size_bytes:
        return False
    return b"".join(file.ranges([(file.size_bytes - len(trailer), len(trailer))])) == trailer
