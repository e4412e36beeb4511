"""A file of the user's: its syntax tree, and changes to its text that leave the rest as it is."""

import ast
import contextlib
import io
import os
import re
import time
import tokenize
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

# As Python ends a line. `str.splitlines` also ends one at a form feed.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_COMMENT = re.compile(r"#[^\r\n]*")
_BLANKS = " \t\f\r\n\\"
# Of the code that feedrate has ready.
_INDENT = "    "


class UnclearError(Exception):
    """The source does not show for certain what to change. It completes "There is no patch, as"."""


class Replacement(NamedTuple):
    """Of the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


class SourceFile:
    def __init__(self, path: str, data: bytes) -> None:
        self.path, self.data = path, data
        self._encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        self.text = data.decode(self._encoding)
        if self.text.encode(self._encoding) != data:
            raise ValueError("It would not be encoded again as it is.")
        self.tree = _parsed(self.text)
        self._lines: list[str] = _LINE.findall(self.text)
        self._starts = [0, *accumulate(map(len, self._lines))]
        self.parents = {
            child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)
        }

    def where(self, node: ast.expr | ast.stmt) -> str:
        return f"{self.path}:{node.lineno}"

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """The nodes that hold it, innermost first."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def span(self, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
        assert node.end_lineno is not None
        assert node.end_col_offset is not None
        return (
            self._offset(node.lineno, node.col_offset),
            self._offset(node.end_lineno, node.end_col_offset),
        )

    def operand(self, node: ast.expr) -> str:
        """Its text, such that it can stand beside any operator."""
        text = self.text[slice(*self.span(node))]
        is_atom = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.Dict)
        if "\n" in text or "\r" in text:
            text = ast.unparse(node)
        return text if is_atom or isinstance(node, ast.Constant) else f"({text})"

    def changed(self, replacements: Iterable[Replacement]) -> bytes:
        """Insertions at one place keep their order."""
        parts, done = [], 0
        for start, end, text in sorted(dict.fromkeys(replacements), key=lambda each: each[:2]):
            if start < done:
                raise UnclearError(f"two parts of the fix change the same code in {self.path}")
            parts += [self.text[done:start], text]
            done = end
        text = "".join([*parts, self.text[done:]])
        try:
            _compile(text)
            return text.encode(self._encoding)
        except (SyntaxError, ValueError) as error:
            raise UnclearError(f"{self.path} would not compile with it") from error

    # Changes

    def replacing(self, node: ast.expr, text: str) -> Replacement:
        return Replacement(*self.span(node), text)

    def overriding(self, mapping: ast.expr, values: Mapping[str, str]) -> Replacement:
        """For `**mapping`, which may or may not hold these keywords."""
        quote = "'" if self.text.count("'") > self.text.count('"') else '"'
        pairs = (f"{quote}{name}{quote}: {text}" for name, text in values.items())
        return self.replacing(mapping, f"{{**{self.operand(mapping)}, {', '.join(pairs)}}}")

    def adding(self, call: ast.Call, values: Mapping[str, str]) -> list[Replacement]:
        """Keywords after the last argument: on lines of their own, if that one is."""
        words = [f"{name}={text}" for name, text in values.items()]
        closing = self.span(call)[1] - 1
        given: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
        if not given:
            return [Replacement(closing, closing, ", ".join(words))]
        start, end = max(map(self.span, given))
        if end > closing:
            raise UnclearError(f"the call at {self.where(call)} is given a bare generator")
        # Only brackets, a comma and comments can follow it.
        gap = _COMMENT.sub(lambda found: " " * len(found[0]), self.text[end:closing])
        last = end + len(gap.rstrip(_BLANKS))
        comma = "," * gap.rstrip(_BLANKS).endswith(",")
        indent = self.text[self._line_start(start) : start]
        if indent.strip():
            text = f" {', '.join(words)}," if comma else f", {', '.join(words)}"
            return [Replacement(last, last, text)]
        lines = ",".join(f"{self._newline}{indent}{word}" for word in words) + comma
        line_end = re.compile(r"[\r\n]").search(self.text, last, closing)
        after = line_end.start() if line_end and "\\" not in gap else last
        return [Replacement(last, last, "" if comma else ","), Replacement(after, after, lines)]

    def chaining(self, call: ast.Call, text: str) -> Replacement:
        """A further method call: on a line of its own, if this one is."""
        end = self.span(call)[1]
        if isinstance(call.func, ast.Attribute) and call.func.end_lineno:
            line = self._lines[call.func.end_lineno - 1]
            rest = _COMMENT.sub("", _LINE.findall(self.text[end:] + "\n")[0])
            # Without a backslash, it is brackets that let the chain go on over several lines.
            is_continued = self._lines[call.func.end_lineno - 2].rstrip().endswith("\\")
            if line.lstrip().startswith(f".{call.func.attr}") and not is_continued:
                end += 0 if rest.strip() else len(_LINE.findall(self.text[end:])[0].rstrip("\r\n"))
                text = f"{self._newline}{line[: len(line) - len(line.lstrip())]}{text}"
        return Replacement(end, end, text)

    def before(self, statement: ast.stmt, code: str, blank_lines: int = 0) -> Replacement:
        """Whole lines above it, its decorators and the comment that stands on top of them."""
        first = min(each.lineno for each in [statement, *getattr(statement, "decorator_list", ())])
        # The first two lines may name the interpreter and the encoding.
        while blank_lines and first > 3 and self._lines[first - 2].lstrip().startswith("#"):
            first -= 1
        text = self._block(code, "") + self._newline * blank_lines
        return Replacement(self._starts[first - 1], self._starts[first - 1], text)

    def decorating(self, function: ast.FunctionDef, code: str) -> Replacement:
        start = self._starts[function.lineno - 1]
        return Replacement(start, start, self._block(code, self._indent_of(function)))

    def after(self, statement: ast.stmt, code: str) -> Replacement:
        """Whole lines below a top-level statement."""
        assert statement.end_lineno is not None
        end = self._starts[statement.end_lineno]
        is_ended = self.text[:end].endswith(("\r", "\n"))
        return Replacement(end, end, self._newline * (3 - is_ended) + self._block(code, ""))

    def _block(self, code: str, indent: str) -> str:
        """With the file's own indentation and line ends."""
        firsts = (first for each in self.tree.body for first in getattr(each, "body", [])[:1])
        unit = next(filter(None, map(self._indent_of, firsts)), _INDENT)
        lines = (
            re.sub(f"^({_INDENT})+", lambda found: found[0].replace(_INDENT, unit), line)
            for line in code.split("\n")
        )
        return "".join(f"{indent}{line}{self._newline}" for line in lines)

    def _indent_of(self, statement: ast.stmt) -> str:
        line = self._lines[statement.lineno - 1]
        return line[: len(line) - len(line.lstrip(" \t"))]

    @property
    def _newline(self) -> str:
        found = re.search(r"\r\n|\r|\n", self.text)
        return found[0] if found else "\n"

    def _line_start(self, offset: int) -> int:
        return max(start for start in self._starts if start <= offset)

    def _offset(self, line: int, column: int) -> int:
        """A column counts bytes of UTF-8, whatever the file's encoding."""
        return self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())


def _parsed(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)


def _compile(text: str) -> None:
    """A repeated keyword passes the parser."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        compile(text, "", "exec", dont_inherit=True)


class Sources:
    """The user's files as they were when the command began, by `time.time`. Each is read once."""

    def __init__(self, began: float) -> None:
        self._began = began
        self._read: dict[str, SourceFile | str] = {}

    def file(self, path: str) -> SourceFile:
        if path not in self._read:
            self._read[path] = self._opened(path)
        if isinstance(found := self._read[path], str):
            raise UnclearError(found)
        return found

    def at(self, where: str) -> tuple[SourceFile, int]:
        path, _, line = where.rpartition(":")
        return self.file(path), int(line)

    def readable(self, paths: Iterable[str], word: str = "") -> list[SourceFile]:
        """Those that can be read, and have the word in them."""
        found = []
        for path in dict.fromkeys(paths):
            with contextlib.suppress(UnclearError, OSError):
                if path in self._read or word.encode() in Path(path).read_bytes():
                    found.append(self.file(path))
        return found

    def _opened(self, path: str) -> SourceFile | str:
        if not os.path.isfile(path):
            return f"{path} is not a file"
        try:
            with open(path, "rb") as file:
                data, changed_at = file.read(), os.fstat(file.fileno()).st_mtime
            # A time in the future is another machine's, and says nothing.
            if self._began < changed_at <= time.time():
                return f"{path} has changed since the command began"
            return SourceFile(path, data)
        except OSError as error:
            return f"{path} cannot be read ({error.strerror})"
        except (SyntaxError, ValueError, RecursionError):
            return f"the Python that runs feedrate cannot parse {path}"
