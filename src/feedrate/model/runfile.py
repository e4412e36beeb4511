"""Write and read the run file."""

import contextlib
import json
import math
import os
import re
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import Any

import msgspec

from feedrate.agent.errors import DataError
from feedrate.model import output_file
from feedrate.model.result import Trial
from feedrate.model.run import FORMAT, FORMAT_VERSION, Machine, Run

# Far more than can stand before "format" once another program has sorted the keys. A file that
# does not name the format by then is refused unread: it may be a huge trace or a dataset.
_UNNAMED_BYTES = 16 << 20

# The start of a JSON object, past any byte-order mark and white space.
_OBJECT = re.compile(rb"[^!-~]*\{")
_OWN_START = re.compile(_OBJECT.pattern + rb'\s*"format"\s*:\s*"%s"' % FORMAT.encode())

KIND = output_file.Kind("run", lambda head, _: _OWN_START.match(_searchable(head)))


def encode(run: Run) -> str:
    # The standard encoder, because it escapes the lone surrogates in undecodable file names.
    return json.dumps(msgspec.to_builtins(run), indent=1, allow_nan=False) + "\n"


def save(run: Run, path: str | os.PathLike[str]) -> None:
    output_file.write(path, encode(run).encode(), KIND)


def load(path: str | os.PathLike[str]) -> Run:
    """Read a run saved by this or an earlier version of feedrate."""
    try:
        with open(path, "rb") as file:
            head = file.read(_UNNAMED_BYTES)
            if not _names_the_format(head):
                raise _no_run_file(path, head)
            # Given bytes, it also takes a byte-order mark and UTF-16, as editors and shells write.
            raw = json.loads(head + file.read(), parse_float=_finite, parse_constant=_finite)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{path} is a run file that is damaged or cut short: {error}. Copy or save it again."
        ) from error
    if not isinstance(raw, dict) or raw.get("format") != FORMAT:
        raise _no_run_file(path, head)
    version = raw.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {version}, and this feedrate reads up to "
            f"{FORMAT_VERSION}. Upgrade feedrate."
        )
    try:
        run: Run = _rebuilt(msgspec.convert(_without_stubs(raw), Run))
    except msgspec.ValidationError as error:
        raise DataError(
            f"{path} is a damaged run file, or comes from a newer feedrate: {error}."
        ) from error
    return run


def may_be_one(path: str | os.PathLike[str]) -> bool:
    """Whether a path is better taken for a run file than for data. A pipe is not read."""
    with contextlib.suppress(OSError, ValueError):
        if Path(path).is_fifo() or (Path(path).suffix == ".json" and not Path(path).is_dir()):
            return True
        with open(path, "rb") as file:
            return bool(_OBJECT.match(file.peek())) and _names_the_format(file.read(_UNNAMED_BYTES))
    return False


def _searchable(head: bytes) -> bytes:
    """Without zeros, an ASCII word is the same bytes in every encoding that JSON allows."""
    return head.replace(b"\0", b"")


def _names_the_format(head: bytes) -> bool:
    return f'"{FORMAT}"'.encode() in _searchable(head)


def _no_run_file(path: str | os.PathLike[str], head: bytes) -> DataError:
    if b'"traceEvents"' in _searchable(head):
        return DataError(f"{path} is a trace, not a run file. Summarise it with: feedrate trace")
    reason = f'it lacks "format": "{FORMAT}"' if head else "it is empty"
    return DataError(f"{path} is not a run file: {reason}. Save one with -o FILE or --json.")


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


def _rebuilt(value: Any) -> Any:
    """Each record as its constructor makes it, with all of its fields and in their order.

    msgspec sets only the keys that the file has, and so `rows` and `encode` would lack the others.
    """
    if isinstance(value, list):
        return list(map(_rebuilt, value))
    if is_dataclass(value):
        kind: Any = type(value)
        return kind(**{each.name: _rebuilt(getattr(value, each.name)) for each in fields(value)})
    return value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"it holds {text} where a number belongs")
    return number
