"""A Document as GitHub's Markdown, for a pull request or a job's summary."""

import re
from collections.abc import Iterable, Iterator, Sequence

from feedrate.model import figures
from feedrate.model.output_file import Kind
from feedrate.report.document import Card, Code, Column, Document, Entry, Listing, Statement, Table

# What can begin markup, a link or an emoji. An underscore inside a word cannot.
_MARKUP = re.compile(
    r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[a-z+-][\w+-]*:)|(?<=www)\.|^[-+=](?!$)",
    re.IGNORECASE,
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)](?: |$))")
# GitHub turns these into mentions and references even when escaped, unless something comes between.
_REFERENCE = re.compile(r"(@|#)(?=\w)")
_WORD_JOINER = "&NoBreak;"

_DETAILS = "<details><summary>The machine and the command</summary>"

# One that the user has written above or below is theirs.
KIND = Kind(
    "Markdown report",
    lambda head, tail: (
        head.startswith(b"### ")
        and _DETAILS.encode() in tail
        and tail.endswith(b"```\n\n</details>\n")
    ),
)


def render(document: Document) -> bytes:
    return ("\n\n".join(_blocks(document)) + "\n").encode()


def _blocks(document: Document) -> Iterator[str]:
    yield f"### {_text(document.heading)}"
    yield from _statements([*document.conclusions, *document.remarks, *document.next_step])
    if document.key_figures:
        yield ", ".join(f"**{_text(e.value)}** {_text(e.label)}" for e in document.key_figures)
    for number, card in enumerate(document.findings, 1):
        yield from _finding(number, card)
    if document.tried:
        yield "\n".join(f"- {_text(line)}" for line in document.tried)
    for warning in document.warnings:
        first, _, rest = warning.partition("\n")
        yield f"> **Warning:** {_text(first)}"
        if rest:
            yield _fenced(rest)
    for name, reason in document.failures:
        yield from (f"**{_text(name)} failed:**", _fenced(reason))
    for table in document.tables:
        yield f"#### {_text(table.title)}"
        yield from [_listing(table.rows)] if isinstance(table, Listing) else _table(table)
    yield from (_DETAILS, _listing(document.machine), _fenced(document.command), "</details>")


def _statements(statements: Iterable[Statement]) -> Iterator[str]:
    for each in statements:
        if isinstance(each, Entry):
            yield from _entry(each)
        else:
            yield _fenced(each.text) if isinstance(each, Code) else _text(each)


def _finding(number: int, card: Card) -> Iterator[str]:
    yield f"#### {number}. {_text(card.summary)} ({_text(card.cause)})"
    yield from _statements([card.evidence, *card.entries])


def _entry(entry: Entry) -> list[str]:
    label, content = f"**{_text(entry.label)}:**", entry.content
    after = f" ({_text(entry.place)})" * bool(entry.place) + f" {_text(entry.note)}".rstrip()
    if not isinstance(content, Code):
        return [f"{label} {_text(content)}{after}"]
    if "\n" in content.text or "`" in content.text:
        return [label + after, _fenced(content.text)]
    return [f"{label} `{figures.line(content.text)}`{after}"]


def _table(table: Table) -> Iterator[str]:
    if table.rows:
        yield _grid(table.columns, table.grid)
    yield from map(_text, [*table.notes, *table.details])


def _listing(rows: Sequence[tuple[str, str]]) -> str:
    return _grid([Column("", "text")] * 2, rows)


def _grid(columns: Sequence[Column], rows: Iterable[Sequence[str]]) -> str:
    headers = [_text(column.header) for column in columns]
    rule = ["---:" if column.holds == "figure" else "---" for column in columns]
    lines = [headers, rule, *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(text: str) -> str:
    line = figures.line(text).strip()
    line = _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", line))
    return _REFERENCE.sub(rf"\1{_WORD_JOINER}", line)


def _fenced(code: str) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", code))])
    return f"{fence}\n{figures.plain(code).rstrip()}\n{fence}"
