"""Write and read the run file."""

import contextlib
import json
import math
import os
import re
import secrets
import shutil
from pathlib import Path
from typing import Any

import msgspec

from feedrate.errors import DataError, UsageError
from feedrate.model.result import Trial
from feedrate.model.run import FORMAT, FORMAT_VERSION, Machine, Run

# Enough to tell JSON from a dataset, which may be too large to read.
_HEAD_BYTES = 4096


def encode(run: Run) -> str:
    # The standard encoder, because it escapes the lone surrogates in undecodable file names.
    return json.dumps(msgspec.to_builtins(run), indent=1, allow_nan=False) + "\n"


def check_writable(path: str | os.PathLike[str], what: str = "the run") -> None:
    """Refuse before measuring what `save` would refuse after."""
    try:
        obstacle = _obstacle(path)
    except OSError as error:
        obstacle = f"{error.strerror}."
    if obstacle:
        raise UsageError(f"Cannot save {what} as {path}: {obstacle}")


def _obstacle(path: str | os.PathLike[str]) -> str | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        os.stat(path)  # for a name that is too long, a loop of links, or a closed folder
    target = Path(path).resolve()
    if target.is_dir():
        return "it is a folder. Name a file."
    if not target.parent.is_dir():
        return f"{target.parent} is not a folder."
    is_stream = _is_stream(Path(path))
    if not os.access(written := path if is_stream else target.parent, os.W_OK):
        return f"{written} is not writable."
    if not is_stream:  # some file systems refuse what their permissions allow
        (partial := _partial(target)).touch(exist_ok=False)
        partial.unlink()
    return None


def save(run: Run, path: str | os.PathLike[str]) -> None:
    write_whole(path, encode(run).encode(), "the run")


def write_whole(path: str | os.PathLike[str], content: bytes, what: str) -> None:
    """Write all of it or nothing: an earlier file survives any failure."""
    try:
        if _is_stream(Path(path)):
            Path(path).write_bytes(content)
        else:
            _replace(Path(path).resolve(), content)
    except OSError as error:
        raise UsageError(f"Cannot save {what} as {path}: {error.strerror}.") from error


def _is_stream(path: Path) -> bool:
    """A pipe or a device such as /dev/null, which a rename would destroy."""
    return path.exists() and not path.is_file()


def _partial(target: Path) -> Path:
    return target.with_name(f".feedrate-{secrets.token_hex(4)}.partial")


def _replace(target: Path, content: bytes) -> None:
    partial = _partial(target)
    try:
        with partial.open("xb") as file:
            with contextlib.suppress(OSError):  # a private file stays private
                shutil.copymode(target, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Run:
    """Read a run saved by this or an earlier version of feedrate."""
    try:
        # Given bytes, json.loads detects a byte-order mark and UTF-16, as editors and shells write.
        with open(path, "rb") as file:
            data = file.read(_HEAD_BYTES)
            data += file.read() if _begins_an_object(data) else b""
        raw = json.loads(data, parse_float=_finite, parse_constant=_finite)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} {_what_is_wrong(data, error)}") from error
    if not isinstance(raw, dict) or raw.get("format") != FORMAT:
        raise DataError(f'{path} is not a run file: it lacks "format": "{FORMAT}".')
    version = raw.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {version}, and this feedrate reads up to "
            f"{FORMAT_VERSION}. Upgrade feedrate."
        )
    try:
        return msgspec.convert(_without_stubs(raw), Run)
    except msgspec.ValidationError as error:
        raise DataError(
            f"{path} is a damaged run file, or comes from a newer feedrate: {error}."
        ) from error


def _without_stubs(raw: dict[str, Any]) -> dict[str, Any]:
    """Another program may leave out the machine's or the trials' figures. None is made up."""
    if _is_stub(raw.get("machine"), Machine):
        raw["machine"] = None
    results = raw.get("results")
    for result in results if isinstance(results, list) else ():
        trials = result.get("trials") if isinstance(result, dict) else None
        if isinstance(trials, list) and all(_is_stub(each, Trial) for each in trials):
            result["trials"] = []
    return raw


def _is_stub(record: Any, kind: type[msgspec.Struct]) -> bool:
    required = {field.name for field in msgspec.structs.fields(kind) if field.required}
    return isinstance(record, dict) and not required <= record.keys()


def may_be_one(path: str | os.PathLike[str]) -> bool:
    """Whether a path is better taken for a run file than for data. A pipe is not read."""
    with contextlib.suppress(OSError, ValueError):
        if Path(path).is_fifo() or (Path(path).suffix == ".json" and not Path(path).is_dir()):
            return True
        with open(path, "rb") as file:
            return _begins_an_object(file.read(_HEAD_BYTES))
    return False


def _text(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace").strip()


def _begins_an_object(head: bytes) -> bool:
    # A TFRecord file begins with a length, whose bytes may spell {" before their zeros.
    return re.match(r'{\s*("(?!\0)|$)', _text(head)) is not None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"it holds {text} where a number belongs")
    return number


def _what_is_wrong(data: bytes, error: Exception) -> str:
    text, remedy = _text(data), "Save one with -o FILE or --json."
    if not text:
        return f"is empty, so it is not a run file. {remedy}"
    if not _begins_an_object(data) or FORMAT not in text:
        return f"is not a run file, or is cut short near its start. {remedy}"
    if text.count("{") > text.count("}"):
        return f"is a run file that was cut short after {len(data):,} bytes. Copy or save it again."
    return f"is a damaged run file: {error}."
