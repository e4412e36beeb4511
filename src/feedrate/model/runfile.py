"""Write and read the run file."""

import contextlib
import json
import math
import os
import re
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

import msgspec

from feedrate.agent.errors import DataError
from feedrate.model import output_file
from feedrate.model.result import Trial
from feedrate.model.run import FORMAT, FORMAT_VERSION, Machine, Run

# Enough to tell JSON from a dataset, which may be too large to read.
_HEAD_BYTES = 4096
# Far more than can stand before "format" once another program has sorted the keys. A longer file
# that does not name the format by then is refused unread.
_UNNAMED_BYTES = 16 << 20

KIND = output_file.Kind(
    "run", lambda head, _: re.match(rf'{{\s*"format"\s*:\s*"{FORMAT}"', _text(head))
)


def encode(run: Run) -> str:
    # The standard encoder, because it escapes the lone surrogates in undecodable file names.
    return json.dumps(msgspec.to_builtins(run), indent=1, allow_nan=False) + "\n"


def save(run: Run, path: str | os.PathLike[str]) -> None:
    output_file.write(path, encode(run).encode(), KIND)


def load(path: str | os.PathLike[str]) -> Run:
    """Read a run saved by this or an earlier version of feedrate."""
    try:
        # Given bytes, json.loads detects a byte-order mark and UTF-16, as editors and shells write.
        with open(path, "rb") as file:
            data = file.read(_HEAD_BYTES)
            data += file.read(_UNNAMED_BYTES) if _begins_an_object(data) else b""
            _check_named(path, data)
            data += file.read() if _begins_an_object(data) else b""
        raw = json.loads(data, parse_float=_finite, parse_constant=_finite)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} {_what_is_wrong(data, error)}") from error
    if not isinstance(raw, dict) or raw.get("format") != FORMAT:
        raise _unnamed(path)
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


def _check_named(path: str | os.PathLike[str], head: bytes) -> None:
    text = _text(head)
    if f'"{FORMAT}"' in text:
        return
    if '"traceEvents"' in text:
        raise DataError(f"{path} is a trace, not a run file. Summarise it with: feedrate trace")
    if len(head) > _UNNAMED_BYTES:
        raise _unnamed(path)


def _unnamed(path: str | os.PathLike[str]) -> DataError:
    return DataError(f'{path} is not a run file: it lacks "format": "{FORMAT}".')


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


def _is_stub(record: Any, kind: type[Machine | Trial]) -> bool:
    required = {
        each.name for each in fields(kind) if each.default is each.default_factory is MISSING
    }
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
