"""Files behind an fsspec URL, with credentials kept out of every message."""

import errno
import functools
import importlib
import os
import re
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus
from itertools import islice
from typing import Any

from feedrate.agent.errors import FeedrateError, MissingExtraError, StorageError, UnsupportedError
from feedrate.datasets.options import MAX_WORKERS

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_HTTP = ("http://", "https://")
# A password may hold a slash, but a port followed by a path is no password.
_USER = re.compile(r"(?<=://)(?:[^/\s]*@|[^/\s:]*:(?!\d+/).*@(?!\d+(?:\.\w+)*$))")
# Outside HTTP, a question mark without a later equals sign is a glob, not a query.
_QUERY = re.compile(r"\?[^\s?]*=.*", re.DOTALL)
_HTTP_QUERY = re.compile(r"[?#].*", re.DOTALL)
_QUOTED_URL = re.compile(r"""[a-zA-Z][a-zA-Z0-9+.-]+://[^\s'"]+""")
# Enough to hide the latency of a request. s3fs would read 50 MB ahead of every open file.
REQUEST_BYTES = 4 << 20
# Remote files are looked at this many at a time, since each look is mostly waiting.
LOOKS_AT_ONCE = 32
# Never reached, so that the workers decide: botocore allows 10 by default, and aiohttp 100.
_CONNECTIONS = 4 * MAX_WORKERS
# botocore's default. aiohttp would limit a whole response instead, however large the file.
_SILENCE_SECONDS = 60


def is_url(path: str) -> bool:
    return not path.startswith("/") and _URL.search(path) is not None


def _query(url: str) -> re.Pattern[str]:
    return _HTTP_QUERY if any(scheme in url.lower() for scheme in _HTTP) else _QUERY


def has_query(path: str) -> bool:
    return is_url(path) and _query(path).search(_USER.sub("", path)) is not None


def redact(path: str) -> str:
    return _query(path).sub("", _USER.sub("", path)) if is_url(path) else path


def _reason(error: Exception, url: str) -> str:
    """Another library's message, unless it could quote credentials: it may cut or encode them."""
    if isinstance(error, FileNotFoundError):
        return "it does not exist"
    # aiohttp quotes the address that a redirect led to, which is often a signed one.
    if (status := getattr(error, "status", None)) in list(HTTPStatus):
        return f"the server answered {status} {HTTPStatus(status).phrase}"
    if redact(url) != url:
        number = getattr(error, "errno", None)
        return os.strerror(number) if number and number > 1 else type(error).__name__
    text = _QUOTED_URL.sub(lambda quoted: redact(quoted[0]), str(error))
    return " ".join(text.split()).rstrip(".") or type(error).__name__


@contextmanager
def _explained(url: str) -> Iterator[None]:
    try:
        yield
    except (FeedrateError, MemoryError):
        raise
    except Exception as error:
        # Each file system has errors of its own, and their chain would show the whole URL.
        raise StorageError.reading(redact(url), _reason(error, url)) from None


def _raising_in_listings(system: Any, scheme: str) -> Any:
    """fsspec's glob and find take a folder that gives an OSError for an empty one."""
    list_folder = system._ls

    async def _ls(path: str, *arguments: Any, **options: Any) -> Any:
        with _explained(scheme + path):
            try:
                return await list_folder(path, *arguments, **options)
            except FileNotFoundError:
                return []

    system._ls = _ls
    return system


@functools.lru_cache(maxsize=4)
def _s3(process_id: int, environment: tuple[tuple[str, str], ...]) -> Any:
    """The arguments are the cache's key: a client survives neither a fork nor a new endpoint."""
    try:
        s3fs = importlib.import_module("s3fs")
        session = importlib.import_module("aiobotocore.session").AioSession()
    except ImportError:
        raise MissingExtraError.needs("s3fs", "s3") from None
    from fsspec.config import conf

    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        # Lacking keys, botocore would ask the cloud's metadata address, which nobody named.
        session.get_component("credential_provider").remove("iam-role")
    system = s3fs.S3FileSystem(
        session=session,
        config_kwargs={
            "max_pool_connections": _CONNECTIONS,
            **conf.get("s3", {}).get("config_kwargs", {}),
        },
        use_listings_cache=False,
        skip_instance_cache=True,
    )
    return _raising_in_listings(system, "s3://")


@functools.lru_cache(maxsize=1)
def _http(process_id: int) -> Any:
    try:
        import aiohttp
        from fsspec.implementations.http import HTTPFileSystem
    except ImportError as error:
        raise MissingExtraError(
            f"Reading over HTTP needs {error.name}. Install it with: pip install {error.name}"
        ) from None

    async def client(**options: Any) -> Any:
        ours: dict[str, Any] = {
            "connector": aiohttp.TCPConnector(limit=_CONNECTIONS),
            "timeout": aiohttp.ClientTimeout(
                sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS
            ),
            # Sizes and offsets are those of the stored bytes.
            "auto_decompress": False,
            "skip_auto_headers": ["Accept-Encoding"],
        }
        return aiohttp.ClientSession(**(ours | options))

    return _raising_in_listings(HTTPFileSystem(get_client=client, skip_instance_cache=True), "")


@functools.cache
def _first_use(process_id: int) -> Any:
    """Threads that start together must share one client. A fork may copy a lock that is held."""
    return threading.Lock()


def _locate(url: str) -> tuple[Any, str]:
    if url.startswith(("s3://", "s3a://")):
        settings = tuple(sorted((k, v) for k, v in os.environ.items() if k.startswith("AWS_")))
        with _first_use(os.getpid()):
            return _s3(os.getpid(), settings), url.split("://", 1)[1]
    if url.startswith(_HTTP):
        with _first_use(os.getpid()):
            return _http(os.getpid()), url
    from fsspec.core import get_filesystem_class, url_to_fs

    try:
        get_filesystem_class(scheme := url.partition(":")[0])
    except ImportError as error:
        raise MissingExtraError(f"Cannot read {redact(url)}: {error}") from None
    except ValueError:
        raise UnsupportedError(f"Cannot read {redact(url)}: fsspec knows no {scheme}://.") from None
    system, path = url_to_fs(url)
    return system, path


@contextmanager
def _get(url: str, span: range | None = None) -> Iterator[Any]:
    """An HTTP response, as a stream. `cat_file` would hold all that a server chose to send."""
    system, _ = _locate(url)
    headers = dict(system.kwargs.get("headers", {}))
    if span is not None:
        headers["Range"] = f"bytes={span.start}-{span.stop - 1}"
    # Any size keeps fsspec from asking for it first, and a block size of 0 asks for a stream.
    with system.open(url, "rb", block_size=0, size=1, headers=headers) as stream:
        yield stream


def _body(stream: Any, size_bytes: int | None) -> Iterator[bytes]:
    while size_bytes != 0 and (
        piece := stream.read(min(size_bytes or REQUEST_BYTES, REQUEST_BYTES))
    ):
        yield piece
        size_bytes = size_bytes and size_bytes - len(piece)


@functools.cache
def serves_ranges(url: str) -> bool:
    """A server without Range requests sends a file only from its start. None need say so."""
    if not url.startswith(_HTTP):
        return True
    with _explained(url), _get(url, range(1)) as stream:
        stream.read(1)
        return bool(stream.r.status == HTTPStatus.PARTIAL_CONTENT)


def read(url: str, span: range) -> bytes:
    """Exactly these bytes, which the listing says that the file has."""
    with _explained(url):
        if url.startswith(_HTTP):
            with _get(url, span) as stream:
                if stream.r.status != HTTPStatus.PARTIAL_CONTENT:
                    deque(_body(stream, span.start), maxlen=0)
                data = b"".join(_body(stream, len(span)))
        else:
            system, path = _locate(url)
            data = bytes(system.cat_file(path, start=span.start, end=span.stop))
    if len(data) != len(span):
        raise StorageError.reading(
            redact(url), f"{len(data)} bytes came where {len(span)} were asked for"
        )
    return data


def pieces(url: str, size_bytes: int, requests: int) -> Iterator[bytes]:
    """The whole file in order, with up to this many requests open at once."""
    if size_bytes > REQUEST_BYTES and not serves_ranges(url):
        yield from _whole(url, size_bytes)
        return
    starts = range(0, size_bytes, REQUEST_BYTES)
    spans = (range(start, min(start + REQUEST_BYTES, size_bytes)) for start in starts)
    if requests == 1 or len(starts) == 1:
        yield from (read(url, span) for span in spans)
        return
    threads = ThreadPoolExecutor(requests, "feedrate-fetch")
    asked: deque[Future[bytes]] = deque()
    try:
        # The window widens as it is used up, so a file that waits its turn holds little.
        for done in range(len(starts)):
            more = islice(spans, min(done + 1, requests) - len(asked))
            asked.extend(threads.submit(read, url, span) for span in more)
            yield asked.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _whole(url: str, size_bytes: int) -> Iterator[bytes]:
    """A server hangs up on a reader that waits long for its turn. It then asks again."""
    done_bytes = 0
    while done_bytes < size_bytes:
        before_bytes = done_bytes
        try:
            with _explained(url), _get(url) as stream:
                deque(_body(stream, done_bytes), maxlen=0)
                for piece in _body(stream, size_bytes - done_bytes):
                    done_bytes += len(piece)
                    yield piece
        except StorageError:
            if done_bytes == before_bytes:
                raise
        if done_bytes == before_bytes:
            reason = f"the answer ended after {done_bytes} of its {size_bytes} bytes"
            raise StorageError.reading(redact(url), reason)


def file_size(url: str) -> int | None:
    """None where no file has this address."""
    with _explained(url):
        try:
            if url.startswith(_HTTP):
                return None if url.endswith("/") and not has_query(url) else _http_size(url)
            system, path = _locate(url)
            entry = _info(system, path)
        except FileNotFoundError:
            return None
        return int(entry["size"]) if entry["type"] == "file" else None


def _info(system: Any, path: str) -> Any:
    try:
        return system.info(path)
    except OSError as error:
        # The answer to HEAD has no body, so only that to GET says that a token has expired.
        if error.errno == errno.EINVAL:
            system.cat_file(path, start=0, end=1)
        raise


def _http_size(url: str) -> int:
    """fsspec's `info` reports every failure as a missing file, and a signed URL allows no HEAD."""
    with _get(url) as stream:
        declared: int | None = stream.r.content_length
        return sum(map(len, _body(stream, None))) if declared is None else declared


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
    sizes = {
        path[len(prefix) :]: entry.get("size")
        for path, entry in entries.items()
        # A web server's index links to itself with a query, to sort by another column.
        if entry["type"] == "file"
        and path.startswith(prefix)
        and not path.endswith("/")
        and not has_query(path)
    }
    unsized = [relative for relative, size_bytes in sizes.items() if size_bytes is None]
    with ThreadPoolExecutor(LOOKS_AT_ONCE) as threads:
        urls = (f"{folder_url.rstrip('/')}/{relative}" for relative in unsized)
        sizes.update(zip(unsized, threads.map(file_size, urls), strict=True))
    if gone := [relative for relative, size_bytes in sizes.items() if size_bytes is None]:
        raise StorageError.reading(redact(folder_url), f"it lists {gone[0]}, but does not have it")
    return sizes
