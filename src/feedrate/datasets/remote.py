"""Files behind an fsspec URL, with credentials kept out of every message."""

import functools
import importlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from feedrate.datasets.limits import Damage
from feedrate.errors import DataError, FeedrateError, MissingExtraError

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
# A password may hold a slash, but a port followed by a path is no password.
_USER = re.compile(r"(?<=://)(?:[^/\s]*@|[^/\s:]*:(?!\d+/).*@(?!\d+(?:\.\w+)*$))")
# A question mark without a later equals sign is a glob, not a query.
_QUERY = re.compile(r"\?[^\s?]*=\S*")
# Enough to hide the latency of a request. s3fs would read 50 MB ahead of every open file.
REQUEST_BYTES = 4 << 20


def is_url(path: str) -> bool:
    return not path.startswith("/") and _URL.search(path) is not None


def has_query(path: str) -> bool:
    return is_url(path) and _QUERY.search(path) is not None


def redact(path: str) -> str:
    return _QUERY.sub("", _USER.sub("", path)) if is_url(path) else path


def reason(error: Exception, path: str) -> str:
    """Another library's message, unless it could quote credentials: it may cut or encode them."""
    if redact(path) != path and not isinstance(error, Damage):
        return f"{type(error).__name__} {getattr(error, 'status', '')}".strip()
    return str(error).strip().rstrip(".") or type(error).__name__


@contextmanager
def _explained(url: str) -> Iterator[None]:
    try:
        yield
    except (FeedrateError, Damage):
        raise
    except Exception as error:
        # Each file system has errors of its own, and their chain would show the whole URL.
        why = "it does not exist" if isinstance(error, FileNotFoundError) else reason(error, url)
        raise DataError(f"Cannot read {redact(url)}: {why}.") from None


@functools.lru_cache(maxsize=4)
def _s3(process_id: int, environment: tuple[tuple[str, str], ...]) -> Any:
    """The arguments are the cache's key: a client survives neither a fork nor a new endpoint."""
    try:
        s3fs = importlib.import_module("s3fs")
        session = importlib.import_module("aiobotocore.session").AioSession()
    except ImportError:
        raise MissingExtraError.needs("s3fs", "s3") from None
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        # Lacking keys, botocore would ask the cloud's metadata address, which nobody named.
        session.get_component("credential_provider").remove("iam-role")
    return s3fs.S3FileSystem(session=session, use_listings_cache=False, skip_instance_cache=True)


def _locate(url: str) -> tuple[Any, str]:
    if url.startswith(("s3://", "s3a://")):
        settings = tuple(sorted((k, v) for k, v in os.environ.items() if k.startswith("AWS_")))
        return _s3(os.getpid(), settings), url.split("://", 1)[1]
    from fsspec.core import url_to_fs

    system, path = url_to_fs(url)
    return system, path


@contextmanager
def opened(url: str, read_ahead: bool) -> Iterator[BinaryIO]:
    with _explained(url):
        system, path = _locate(url)
        options = {} if read_ahead else {"cache_type": "none"}
        with system.open(path, "rb", block_size=REQUEST_BYTES, **options) as stream:
            yield stream


def head(url: str, size_bytes: int) -> bytes:
    with _explained(url):
        system, path = _locate(url)
        return bytes(system.cat_file(path, start=0, end=size_bytes)[:size_bytes])


def file_size(url: str) -> int | None:
    """None where no file has this address."""
    with _explained(url):
        system, path = _locate(url)
        try:
            entry = system.info(path)
        except FileNotFoundError:
            return None
        if entry["type"] != "file":
            return None
        if entry.get("size") is None:
            raise DataError(f"The server gives no size for {redact(url)}. Download the file first.")
        return int(entry["size"])


def below(folder_url: str, pattern: str | None = None) -> dict[str, int]:
    """The size of each file below a folder, or of those that a glob matches, by relative path."""
    with _explained(folder_url):
        system, folder = _locate(folder_url)
        prefix = folder.rstrip("/") + "/"
        if pattern is None:
            entries = system.find(folder, detail=True)
        else:
            entries = system.glob(prefix + pattern, detail=True)
            for path in [path for path, entry in entries.items() if entry["type"] == "directory"]:
                entries.update(system.find(path, detail=True))
        return {
            path[len(prefix) :]: int(entry.get("size") or system.size(path) or 0)
            for path, entry in entries.items()
            if entry["type"] == "file" and path.startswith(prefix) and not path.endswith("/")
        }
