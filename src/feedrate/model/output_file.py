"""A file that the user named for an output: what it may replace, and writing it whole."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from feedrate.agent.errors import UsageError

OutputPath: TypeAlias = str | os.PathLike[str]

# An output shows what it is within this much of its start and its end, so a checkpoint that was
# named by mistake is not read.
_EDGE_BYTES = 1 << 16


@dataclass(frozen=True)
class Kind:
    noun: str
    # Whether a file with these first and last bytes is an earlier output of this kind.
    recognises: Callable[[bytes, bytes], object]


class Forced(str):
    """The path of an output that may replace any file, as `--force` asks."""


def check(path: OutputPath, kind: Kind) -> None:
    """Refuse before any work what `write` would refuse after it."""
    try:
        obstacle = _obstacle(path) or _other_file(path, kind)
    except OSError as error:
        obstacle = f"{error.strerror}."
    if obstacle:
        raise _refusal(path, kind, obstacle)


def write(path: OutputPath, content: bytes, kind: Kind) -> None:
    """Write all of it or nothing: an earlier file survives any failure."""
    try:
        if _is_stream(Path(path)):
            Path(path).write_bytes(content)
        # Looked at again, since a watched script may have made the file in the meantime.
        elif obstacle := _other_file(path, kind):
            raise _refusal(path, kind, obstacle)
        else:
            _replace(Path(path).resolve(), content)
    except OSError as error:
        raise _refusal(path, kind, f"{error.strerror}.") from error


def holds(path: OutputPath, kind: Kind) -> bool:
    """Whether an earlier output of this kind is there."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        head = file.read(_EDGE_BYTES)
        file.seek(max(os.path.getsize(path) - _EDGE_BYTES, 0))
        return bool(kind.recognises(head, file.read(_EDGE_BYTES)))


def _refusal(path: OutputPath, kind: Kind, obstacle: str) -> UsageError:
    return UsageError(f"Cannot save the {kind.noun} as {path}: {obstacle}")


def _other_file(path: OutputPath, kind: Kind) -> str | None:
    """An empty file, as `mktemp` makes, has nothing to lose."""
    if isinstance(path, Forced) or not os.path.isfile(path) or not os.path.getsize(path):
        return None
    if holds(path, kind):
        return None
    return (
        f"that would overwrite a file which is not an earlier {kind.noun} of feedrate's. "
        "Name another file, or replace this one with --force."
    )


def _obstacle(path: OutputPath) -> str | None:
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
