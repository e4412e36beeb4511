"""From what the user typed to a sorted list of files."""

import glob
import os
import re
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from urllib.parse import unquote, urlsplit

from braceexpand import braceexpand

from feedrate.agent.errors import DataError, StorageError
from feedrate.datasets import remote
from feedrate.datasets.faults import MAX_SHARDS
from feedrate.datasets.signatures import is_named_as_image
from feedrate.datasets.storage import DataFile

_SHARD_SPEC = re.compile(r"(?P<stem>[^/]+)@(?P<count>\d{1,18})(?P<suffix>\.[^@/]*)?")
_WILDCARD = re.compile(r"[*?\[]")
_BRACES = re.compile(r"\{[^{}]*(\.\.|,)[^{}]*\}")
_RANGE = re.compile(r"(-?\d+)\.\.(-?\d+)")
_NAMES_SHOWN = 5
# Spark, Delta Lake, Lance, macOS and Python leave these, and some hold very many files.
_TOOLS_FOLDERS = ("_temporary", "_delta_log", "_versions", "__MACOSX", "__pycache__")


@dataclass(frozen=True)
class Listing:
    name: str
    """What the user typed, less any credentials."""
    root: str
    """The folder that each file's `relative` starts from."""
    files: list[DataFile]
    hidden: tuple[str, ...] = ()
    """The names passed over. A local folder that was not entered stands for all that is in it."""
    exact: bool = False
    """The user named each file, so none may be passed over."""
    is_glob: bool = False


def find_files(path: str) -> Listing:
    """List a file, a folder, a glob, a shard spec or a brace pattern, on disk or at a URL."""
    name = remote.redact(path)
    if path.startswith("file://"):
        parts = urlsplit(path.replace("?", "%3F").replace("#", "%23"))
        path = unquote(parts.path if parts.netloc in ("", "localhost") else path[len("file://") :])
    if not path or "\0" in path:
        raise DataError(f"{name!r} is no path. Give a file, a folder, a glob or a URL.")
    if not remote.is_url(path):
        path = os.path.abspath(os.path.expanduser(path))
    try:
        listing = _list(name, path)
    except OSError as error:
        raise StorageError.reading(error.filename or name, error.strerror) from error
    if not listing.files:
        hidden = (
            f" ({len(listing.hidden)} starting with _ or . passed over)" if listing.hidden else ""
        )
        raise DataError(f"No files at {name}{hidden}. Check the path.")
    return listing


def file_size(path: str) -> int | None:
    """None where there is no such file."""
    if remote.is_url(path):
        return remote.file_size(path)
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise StorageError.reading(path, error.strerror) from error
    if stat.S_ISDIR(status.st_mode):
        return None
    if not stat.S_ISREG(status.st_mode):
        raise DataError(f"{path} is a pipe or a device, which cannot be read twice. Give a file.")
    return status.st_size


def _list(name: str, path: str) -> Listing:
    folder, _, base = path.rpartition("/")
    is_url = remote.is_url(path)
    wildcard = None if remote.has_query(path) else _WILDCARD.search(path)
    if not is_url and os.path.isdir(path):
        return _visible(name, path, _walk(path, ""))
    if listing := _expanded(name, path):
        return listing
    if not (is_url and wildcard) and (size := file_size(path)) is not None:
        relative = remote.redact(path).rpartition("/")[2]
        return Listing(name, folder, [DataFile(path, size, relative)], exact=True)
    if remote.has_query(path):
        raise DataError(f"{name} does not exist. A URL with a query must name one file.")
    if spec := _SHARD_SPEC.fullmatch(base):
        return _shards(name, folder, spec)
    if wildcard:
        cut = path.rindex("/", 0, wildcard.start())
        # A folder that exists under its very name, brackets and all, is no pattern.
        while not is_url and (end := path.find("/", cut + 1)) > 0 and os.path.isdir(path[:end]):
            cut = end
        root, pattern = path[:cut], path[cut + 1 :]
        sizes = remote.below(root, pattern) if is_url else _glob(root, pattern)
        return replace(_visible(name, root, sizes), is_glob=True)
    if is_url:
        return _visible(name, path.rstrip("/"), remote.below(path))
    raise DataError(f"{name} does not exist. Give a file, a folder, a glob or a URL.")


def _is_hidden(relative: str) -> bool:
    # Cameras name pictures _DSC0001.jpg, and a class can be _background_.
    is_picture = is_named_as_image(relative)
    # Spark reads a partition folder even if its column's name starts with an underscore.
    return any(
        _is_never_data(part) or (part.startswith("_") and "=" not in part and not is_picture)
        for part in relative.split("/")
    )


def _is_never_data(name: str) -> bool:
    return name.startswith(".") or name in _TOOLS_FOLDERS


def _visible(name: str, root: str, sizes: dict[str, int]) -> Listing:
    files = [DataFile(f"{root}/{r}", sizes[r], r) for r in sorted(sizes) if not _is_hidden(r)]
    return Listing(name, root, files, hidden=tuple(sorted(filter(_is_hidden, sizes))))


def _walk(folder: str, prefix: str, ancestors: tuple[str, ...] = ()) -> dict[str, int]:
    real = os.path.realpath(folder)
    if real in ancestors:
        return {}
    sizes: dict[str, int] = {}
    with os.scandir(folder) as entries:
        for entry in entries:
            relative = prefix + entry.name
            if not _is_never_data(entry.name) and entry.is_dir():
                sizes |= _walk(entry.path, f"{relative}/", (*ancestors, real))
            elif _is_hidden(relative):
                sizes[relative] = 0
            else:
                # This raises for a dangling link. A pipe has size 0, and so is never opened.
                sizes[relative] = entry.stat().st_size
    return sizes


def _glob(root: str, pattern: str) -> dict[str, int]:
    _check_folders(root or "/", pattern.split("/"))
    sizes: dict[str, int] = {}
    for relative in glob.glob(pattern, root_dir=root or "/", recursive=True):
        path = f"{root}/{relative}"
        if os.path.isdir(path):
            sizes |= _walk(path, relative.rstrip("/") + "/")
        else:
            sizes[relative] = os.path.getsize(path)
    return sizes


def _check_folders(root: str, parts: list[str]) -> None:
    """`glob` takes a folder that it cannot list for an empty one. Listing it here raises."""
    for depth, part in enumerate(parts):
        above = "".join(f"{name}/" for name in parts[: depth + (part == "**")])
        for folder in glob.glob(above, root_dir=root, recursive=True) if above else [""]:
            if not _is_hidden(folder):
                with suppress(FileNotFoundError, NotADirectoryError):
                    os.scandir(os.path.join(root, folder)).close()


def _shards(name: str, folder: str, spec: re.Match[str]) -> Listing:
    stem, count, suffix = spec["stem"], int(spec["count"]), spec["suffix"] or ""
    if not 1 <= count <= MAX_SHARDS:
        raise DataError(f"{name} asks for {count} shards. The count must be 1 to {MAX_SHARDS}.")
    pattern = f"{glob.escape(stem)}-*-of-{count:05d}{glob.escape(suffix)}"
    sizes = remote.below(folder, pattern) if remote.is_url(folder) else _glob(folder, pattern)
    wanted = [f"{stem}-{index:05d}-of-{count:05d}{suffix}" for index in range(count)]
    _check_present(name, [shard for shard in wanted if shard not in sizes], count)
    files = [DataFile(f"{folder}/{shard}", sizes[shard], shard) for shard in wanted]
    return Listing(name, folder, files, exact=True)


def _expanded(name: str, path: str) -> Listing | None:
    """`train-{000..146}.tar` or `{train,val}/*.tar`, as the shell and WebDataset expand them."""
    whole, mark, query = path.partition("?") if remote.has_query(path) else (path, "", "")
    # A name that exists, braces and all, is no pattern.
    cuts = (whole.rindex("/", 0, brace.start()) for brace in re.finditer(r"\{", whole))
    cut = next(
        (c for c in cuts if not os.path.lexists(whole[: (whole + "/").index("/", c + 1)])), None
    )
    if cut is None or not _BRACES.search(pattern := whole[cut:]):
        return None
    lengths = (abs(int(last[:20]) - int(first[:20])) + 1 for first, last in _RANGE.findall(pattern))
    try:
        # Each range is held whole before the first name is made.
        is_short = max(lengths, default=0) <= MAX_SHARDS
        paths = list(islice(braceexpand(pattern, escape=False), MAX_SHARDS + 1)) if is_short else []
    except ValueError:
        raise DataError(f"{name} has a brace without its partner.") from None
    if not 0 < len(paths) <= MAX_SHARDS:
        raise DataError(f"{name} stands for too many shards. The limit is {MAX_SHARDS}.")
    if any(map(_BRACES.search, paths)):
        raise DataError(f"{name} does not exist. Write a range as {{000..146}}.")
    root = whole[:cut]
    paths = [root + each + mark + query for each in dict.fromkeys(paths)]

    def listed(each: str) -> Listing | None:
        is_one_file = remote.has_query(each) or not (_WILDCARD.search(each) or each.endswith("/"))
        if not is_one_file or (not remote.is_url(each) and os.path.isdir(each)):
            return _list(name, each)
        size = file_size(each)
        return None if size is None else Listing(name, root, [DataFile(each, size, "")], exact=True)

    def below_root(each: str) -> str:
        return remote.redact(each).removeprefix(remote.redact(root)).lstrip("/")

    with ThreadPoolExecutor(remote.LOOKS_AT_ONCE if remote.is_url(path) else 1) as threads:
        found = dict(zip(paths, threads.map(listed, paths), strict=True))
    listings = [listing for listing in found.values() if listing and listing.files]
    missing = [
        below_root(each) for each, listing in found.items() if not (listing and listing.files)
    ]
    _check_present(name, missing, len(paths))
    files = {
        f.path: replace(f, relative=below_root(f.path)) for each in listings for f in each.files
    }
    return Listing(
        name,
        root,
        list(files.values()),
        hidden=tuple(below_root(f"{each.root}/{n}") for each in listings for n in each.hidden),
        exact=all(each.exact for each in listings),
        is_glob=any(each.is_glob for each in listings),
    )


def _check_present(name: str, missing: list[str], count: int) -> None:
    if missing:
        more = f" and {len(missing) - _NAMES_SHOWN} more" if len(missing) > _NAMES_SHOWN else ""
        raise DataError(
            f"{name} lacks {len(missing)} of its {count} shards: "
            f"{', '.join(missing[:_NAMES_SHOWN])}{more}. Restore them, or name the rest by a glob."
        )
