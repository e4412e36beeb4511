"""A run as GitHub's Markdown, for a pull request or a job's summary."""

import re
from collections.abc import Iterator

from feedrate.model import figures
from feedrate.model.output_file import Kind
from feedrate.model.run import Run
from feedrate.report.outline import outline_of
from feedrate.report.outline.facts import leading
from feedrate.report.outline.findings import Card
from feedrate.report.outline.table import Table, listing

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


def render(run: Run) -> bytes:
    return ("\n\n".join(_blocks(run)) + "\n").encode()


def _blocks(run: Run) -> Iterator[str]:
    outline = outline_of(run)
    yield f"### {_text(outline.verdict.headline)}"
    yield from (
        _fenced(each.text) if each.is_code else _text(each.text) for each in outline.verdict.more
    )
    if run.diagnosis and (found := leading(run)):
        yield ", ".join(f"**{_text(value)}** {_text(label)}" for label, value in found)
    for number, card in enumerate(outline.findings, 1):
        yield from _finding(number, card)
    if outline.tried:
        yield "\n".join(f"- {_text(line)}" for line in outline.tried)
    for warning in outline.warnings:
        first, _, rest = warning.partition("\n")
        yield f"> **Warning:** {_text(first)}"
        if rest:
            yield _fenced(rest)
    for name, reason in outline.failures:
        yield from (f"**{_text(name)} failed:**", _fenced(reason))
    for table in outline.tables:
        yield from (f"#### {table.title}", _table(table), *map(_text, table.notes))
    yield _DETAILS
    yield from (_table(listing("", outline.machine)), _fenced(outline.command), "</details>")


def _finding(number: int, card: Card) -> Iterator[str]:
    yield f"#### {number}. {_text(card.summary)} ({_text(card.cause)})"
    yield _text(card.evidence)
    for entry in card.entries:
        if not entry.is_code:
            yield f"**{entry.label}:** {_text(entry.text)}"
        elif "\n" in entry.text or "`" in entry.text:
            yield from (f"**{entry.label}:**", _fenced(entry.text))
        else:
            yield f"**{entry.label}:** `{figures.line(entry.text)}`"


def _table(table: Table) -> str:
    headers = table.headers or ("", "")
    rule = ["---" if index in table.text_columns else "---:" for index in range(len(headers))]
    rows = [map(_text, headers), rule, *(map(_text, row) for row in table.filled_rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _text(text: str) -> str:
    line = figures.line(text).strip()
    line = _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", line))
    return _REFERENCE.sub(rf"\1{_WORD_JOINER}", line)


def _fenced(code: str) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", code))])
    return f"{fence}\n{figures.plain(code).rstrip()}\n{fence}"
