"""A proven fix as changes to the user's files, and the unified diff that `--patch` saves.

It holds the user's source, and so is no part of a run.
"""

import difflib
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from feedrate.model.output_file import Kind

# Both `git apply` and `patch` pass over what comes before the first file.
_HEAD = b"# A fix that feedrate has proven. Apply it with: git apply FILE\n"

KIND = Kind("patch", lambda head, _: head.startswith(_HEAD))


@dataclass(frozen=True)
class FileChange:
    path: str
    before: bytes
    after: bytes


@dataclass(frozen=True)
class Patch:
    changes: tuple[FileChange, ...] = ()
    # The words that the command needs as well.
    flag: tuple[str, ...] = ()
    # Without changes. It completes "There is no patch, as".
    why_none: str | None = None


NOTHING_PROVEN = Patch(why_none="no fix was proven")


def name_in(folder: str, path: str) -> str | None:
    """None for a file outside it. Neither tool follows a link."""
    folder, path = os.path.join(os.path.realpath(folder), ""), os.path.realpath(path)
    return path.removeprefix(folder).replace(os.sep, "/") if path.startswith(folder) else None


def encode(patch: Patch, folder: str) -> bytes:
    """With no `diff --git` line, git takes its paths from the working folder, as `patch` does."""
    parts = [_HEAD]
    for change in patch.changes:
        name = name_in(folder, change.path)
        assert name is not None
        parts += _diff(change, os.fsencode(name))
    return b"".join(parts)


def _diff(change: FileChange, name: bytes) -> Iterator[bytes]:
    before, after = (io.BytesIO(each).readlines() for each in (change.before, change.after))
    labels = _label(b"a/" + name), _label(b"b/" + name)
    for line in difflib.diff_bytes(difflib.unified_diff, before, after, *labels):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _label(name: bytes) -> bytes:
    """A tab ends a name that has spaces. One with stranger characters is quoted as in C."""
    escaped = re.sub(rb'[\x00-\x1f"\\]', lambda found: b"\\%03o" % ord(found[0]), name)
    return b'"%s"' % escaped if escaped != name else name + b"\t" * (b" " in name)
