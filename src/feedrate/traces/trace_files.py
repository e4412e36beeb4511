"""Find the trace that a path names, tell its form from its content, and read it."""

import codecs
import gzip
import io
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from feedrate.agent.errors import DataError, UsageError
from feedrate.model.magic import GZIP_MAGIC, LFS_POINTER
from feedrate.traces import chrome, xplane
from feedrate.traces.conversion import Conversion
from feedrate.traces.events import Events

PIECE_BYTES = 1 << 20
_HEAD_BYTES = 4096
# The first plane's key and length, then its id or its name. JSON may start with that newline too.
_XPLANE = re.compile(rb"\n[\x80-\xff]{0,5}[\x00-\x7f][\x08\x12\x1a]")
_JSON = re.compile(rb"\s*([{[](?!\0)|$)")
_XPLANE_SUFFIXES = (".xplane.pb", ".xplane.pb.gz")
_GZIP_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile)


def find(path: Path) -> tuple[list[Path], list[str]]:
    """The files to read, and notes. In a folder, one profile is an XPlane file for each host."""
    if not path.is_dir():
        return [path], []
    files = sorted(each for each in path.rglob("*") if each.is_file() and each.name[0] != ".")
    if planes := [each for each in files if each.name.endswith(_XPLANE_SUFFIXES)]:
        # A profile's folder is named by its time.
        folders = {each.parent for each in planes}
        latest = max(folders, key=lambda folder: (folder.name, folder))
        notes = [f"Read the latest of {len(folders)} profiles, {latest}."] * (len(folders) > 1)
        return [each for each in planes if each.parent == latest], notes
    traces = [each for each in files if each.name.endswith((".json", ".json.gz"))]
    if not traces:
        raise DataError(f"{path} holds no trace: no *.xplane.pb, *.json or *.json.gz is below it.")
    if len(traces) > 1:
        raise UsageError(f"{path} holds {len(traces)} traces. Name one, such as {traces[-1]}.")
    return traces, []


def read(paths: list[Path], events: Events, conversion: Conversion | None = None) -> None:
    for path in paths:
        host = f"{path.name.partition('.xplane')[0]} " if len(paths) > 1 else ""
        try:
            with ExitStack() as stack:
                _read_file(path, host, stack, events, conversion)
        except _GZIP_DAMAGE as error:
            raise DataError(f"{path} is a damaged gzip file: {error}.") from error
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}.") from error


def _read_file(
    path: Path, host: str, stack: ExitStack, events: Events, conversion: Conversion | None
) -> None:
    stored = stack.enter_context(path.open("rb"))
    file: Any = stored
    if stored.peek(2).startswith(GZIP_MAGIC):
        file = stack.enter_context(gzip.GzipFile(fileobj=stored))
    head = file.read1(_HEAD_BYTES)
    if not head:
        raise DataError(f"{path} is empty.")
    if head.startswith(LFS_POINTER):
        raise DataError(f"{path} is a Git LFS pointer, not the trace. Fetch it with: git lfs pull")
    if _XPLANE.match(head) or path.name.endswith(_XPLANE_SUFFIXES):
        if file is not stored or not stored.seekable():
            file = stack.enter_context(_seekable(head, file))
        for event in xplane.read(file, str(path)):
            name, category, plane, line, start_ns, end_ns, _ = event
            events.process_names[host + plane] = host + plane
            events.add(host + plane, line, name, category, start_ns, end_ns)
            if conversion:
                conversion.add(event._replace(plane=host + plane))
        return
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise DataError(f"{path} is UTF-16 text, and a Chrome trace is UTF-8. Save it as that.")
    if not _JSON.match(head.removeprefix(codecs.BOM_UTF8)):
        raise DataError(f"{path} is neither a Chrome trace (JSON in UTF-8) nor an XPlane file.")
    if conversion:
        raise UsageError(f"--trace converts an XPlane file, and {path} is a Chrome trace already.")
    chrome.read(_text(head, file, events), str(path), events)


@contextmanager
def _seekable(head: bytes, rest: IO[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as copy:
        copy.write(head)
        shutil.copyfileobj(rest, copy)
        yield copy


def _text(head: bytes, file: io.BufferedIOBase, events: Events) -> Iterator[str]:
    """With `read1`, since a `read` that meets the cut in a gzip stream drops all that it had."""
    decoder = codecs.getincrementaldecoder("utf-8-sig")(errors="replace")
    piece = bytearray(head)
    try:
        while data := file.read1(PIECE_BYTES):
            piece += data
            if len(piece) >= PIECE_BYTES:
                yield decoder.decode(piece)
                piece = bytearray()
    except EOFError:
        events.notes.append("The gzip stream is cut short.")
    yield decoder.decode(piece, final=True)
