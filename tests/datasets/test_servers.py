"""Reading from servers that lack Range requests, refuse, break off or take their time."""

import http.server
import os
import threading
import time
import tracemalloc
from contextlib import suppress
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pytest

from feedrate.agent.errors import StorageError
from feedrate.api.generate import generate
from feedrate.datasets import remote
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.levels import levels_of
from feedrate.datasets.options import ReadOptions
from feedrate.datasets.reader import read
from feedrate.datasets.sample_kinds import KINDS
from tests.datasets import builders as b

pytestmark = pytest.mark.timeout(90)
schemes = pytest.mark.parametrize("scheme", ["http", "s3"])
EXPIRED = b"<Error><Code>ExpiredToken</Code><Message>The token has expired.</Message></Error>"


class Server(http.server.ThreadingHTTPServer):
    """A folder, over plain HTTP and as the bucket `data`, with as much of S3 as a reader uses."""

    request_queue_size = 256
    ranges = sized = True
    breaks_off = False
    barrier = None
    lock = threading.Lock()

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.downloads = folder, 0
        self.refuses = lambda target: False

    def url(self, scheme):
        return f"http://127.0.0.1:{self.server_port}/data" if scheme == "http" else "s3://data"

    def gather(self, count):
        """No file is sent until this many requests are open at once."""
        self.barrier = threading.Barrier(count, lambda: setattr(self, "barrier", None), 30)


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        target, server = urlsplit(self.path), self.server
        path = server.folder / unquote(target.path).removeprefix("/data").lstrip("/")
        if target.path == "/data/moved":
            self.answer(302, b"", Location="/data/a?signature=hunter2")
        elif server.refuses(unquote(self.path)):
            self.answer(400, EXPIRED)
        elif "list-type" in target.query:
            self.answer(200, self.keys(parse_qs(target.query)))
        elif target.path == "/data" or (path.is_dir() and "Authorization" not in self.headers):
            names = ["?C=N", *(entry.name + "/" * entry.is_dir() for entry in path.iterdir())]
            self.answer(200, "".join(f'<a href="{name}">' for name in names).encode())
        elif path.is_file():
            self.send(path)
        else:
            self.answer(404, b"")

    do_HEAD = do_GET

    def keys(self, query):
        prefix, folder = query.get("prefix", [""])[0], self.server.folder
        entries = set()
        for path in filter(os.path.isfile, folder.rglob("*")):
            if (key := str(path.relative_to(folder))).startswith(prefix):
                child, slash, _ = key[len(prefix) :].partition("/")
                entries.add(
                    f"<CommonPrefixes><Prefix>{prefix}{child}/</Prefix></CommonPrefixes>"
                    if slash and query.get("delimiter")
                    else f"<Contents><Key>{key}</Key><Size>{path.stat().st_size}</Size></Contents>"
                )
        return f"<R><KeyCount>{len(entries)}</KeyCount>{''.join(entries)}</R>".encode()

    def answer(self, status, body, **headers):
        self.start(status, {"Content-Length": len(body), **headers})
        self.wfile.write(body if self.command == "GET" else b"")

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def send(self, path):
        server, span = self.server, range(path.stat().st_size)
        if partial := server.ranges and "Range" in self.headers:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            span = span[first : last + 1]
        with server.lock:
            server.downloads += 1
        if barrier := server.barrier:
            barrier.wait()
        self.start(206 if partial else 200, {"Content-Length": len(span)} if server.sized else {})
        if self.command == "GET":
            stop = span.stop - server.breaks_off * (len(span) // 2)
            with open(path, "rb") as file, suppress(ConnectionError):
                self.connection.sendfile(file, span.start, max(stop - span.start, 1))


@pytest.fixture
def server(tmp_path, monkeypatch):
    pytest.importorskip("s3fs")
    with Server(tmp_path) as server:
        b.point_s3_at(monkeypatch, server.server_port)
        # A later server can be given the port of an earlier one.
        remote.serves_ranges.cache_clear()
        monkeypatch.setattr(remote, "REQUEST_BYTES", 1 << 16)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def blobs(count, size_bytes):
    random = np.random.default_rng(0)
    return [random.bytes(size_bytes) for _ in range(count)]


WRITERS = {
    "tfrecord": lambda path, cells: b.write(path, b.tfrecord(cells)),
    "tar": lambda path, cells: b.write(path, b.tar((f"{n}.bin", c) for n, c in enumerate(cells))),
    "parquet": lambda path, cells: b.write_parquet(path, {"blob": cells}, row_group_size=4),
}
formats = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


@pytest.mark.parametrize("kind", KINDS)
def test_every_format_reads_from_a_server_without_ranges_or_sizes(server, tmp_path, kind):
    small = {"image_size": 4} if "image_size" in KINDS[kind].options else {}
    generate(kind, tmp_path, records=3, **small)
    server.ranges = server.sized = False
    assert b.rows(read(server.url("http") + "/")) == b.rows(read(tmp_path))


@formats
def test_a_large_file_without_ranges_is_fetched_once_in_bounded_memory(server, tmp_path, write):
    cells = blobs(320, 100_000)
    write(tmp_path / "a", cells)
    server.ranges = False
    url = server.url("http") + "/a"
    open_dataset(url)
    tracemalloc.start()
    try:
        reader = read(url, shuffle_files=True)
        server.downloads = 0
        for row, cell in zip(reader, cells, strict=True):
            assert list(row.values()) == [cell]
        assert tracemalloc.get_traced_memory()[1] < 16e6
    finally:
        tracemalloc.stop()
    assert server.downloads == 1
    assert sum(records for records, _ in levels_of(reader.dataset, ReadOptions(), 320)[0]) == 320


@pytest.mark.parametrize(("scheme", "workers"), [("s3", 24), ("http", 110)])
def test_as_many_requests_are_open_as_there_are_workers(server, tmp_path, scheme, workers):
    for number in range(workers):
        b.write(tmp_path / f"{number}.png", b.picture(b.pixels(1, 1)))
    reader = read(server.url(scheme) + "/", workers=workers)
    server.gather(workers)
    assert len(list(reader)) == workers
    assert server.barrier is None


@schemes
def test_one_large_file_is_fetched_by_as_many_requests_as_workers(server, tmp_path, scheme):
    cells = blobs(50, 1 << 16)
    WRITERS["tfrecord"](tmp_path / "a", cells)
    (file,) = open_dataset(server.url(scheme) + "/a").files
    assert file.is_seekable
    server.downloads = 0
    pieces = file.pieces(12)
    first = [next(pieces) for _ in range(12)]
    # The window is 12 wide by now, so 11 more are asked for before they are needed.
    while server.downloads < 12 + 11:
        time.sleep(0.01)
    assert b"".join([*first, *pieces]) == (tmp_path / "a").read_bytes()


@schemes
@formats
def test_a_token_that_expires_is_a_storage_error(server, tmp_path, scheme, write):
    write(tmp_path / "a", blobs(40, 100_000))
    reader = read(server.url(scheme) + "/a", pool="none")
    rows = iter(reader)
    next(rows)
    server.refuses = lambda target: True
    for attempt in (
        lambda: list(rows),
        lambda: list(reader),
        lambda: read(reader.dataset.found.name),
    ):
        with pytest.raises(StorageError, match="expired" if scheme == "s3" else "400") as caught:
            attempt()
        assert "Restore" not in str(caught.value)


@formats
@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("sized", [True, False])
def test_an_answer_that_breaks_off_is_a_storage_error(server, tmp_path, write, ranges, sized):
    write(tmp_path / "a", blobs(8, 100_000))
    server.ranges, server.sized = ranges, sized
    reader = read(server.url("http") + "/a")
    server.breaks_off = True
    with pytest.raises(StorageError):
        list(reader)


def test_a_server_without_ranges_that_hangs_up_once_is_asked_again(server, tmp_path):
    data = WRITERS["tar"](tmp_path / "a", blobs(8, 100_000)).read_bytes()
    server.ranges = server.sized = False
    (file,) = open_dataset(server.url("http") + "/a").files
    assert not file.is_seekable
    server.breaks_off = True
    pieces = file.pieces()
    first = next(pieces)
    server.breaks_off = False
    assert b"".join([first, *pieces]) == data


@schemes
def test_a_folder_that_is_refused_is_not_skipped_by_a_glob(server, tmp_path, scheme):
    for name in ("a/0.tar", "locked/1.tar"):
        b.write(tmp_path / name, b.tar([("0.cls", b"1")]))
    assert len(open_dataset(server.url(scheme) + "/*/*.tar").files) == 2
    server.refuses = lambda target: "locked" in target
    with pytest.raises(StorageError, match="locked"):
        open_dataset(server.url(scheme) + "/*/*.tar")


@pytest.mark.parametrize("name", ["moved", "a?hunter2", "a?signature=x/hunter2"])
def test_a_signature_reaches_no_error_and_no_record(server, tmp_path, name):
    b.write(tmp_path / "a", b.picture(b.pixels(1, 1)))
    url = f"{server.url('http')}/{name}"
    assert b.rows(read(url, fields="path")) == [{"path": name.partition("?")[0]}]
    server.refuses = lambda target: True
    with pytest.raises(StorageError, match="400 Bad Request") as caught:
        open_dataset(url)
    assert "hunter" not in str(caught.value)
