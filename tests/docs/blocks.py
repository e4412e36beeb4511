"""The blocks of commands and of Python in the manual."""

import re
import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")])
_FENCED = re.compile(r"^( *)```(\w+)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"

    @property
    def commands(self):
        """Where lines begin with a prompt, the others are output."""
        lines = re.sub(r"\s*\\\n\s*", " ", self.text).splitlines()
        prompted = [line[2:] for line in lines if line.startswith("$ ")]
        if not prompted and self.language not in ("console", "sh", "bash"):
            return []
        bare = (re.sub(r"(^|\s+)#.*", "", line) for line in prompted or lines)
        return [each.strip() for line in bare for each in line.split("&&") if each.strip()]


BLOCKS = [
    Block(page, text.count("\n", 0, found.start()) + 1, found[2], textwrap.dedent(found[3]))
    for page in PAGES
    for text in [page.read_text(encoding="utf-8")]
    for found in _FENCED.finditer(text)
]


def words_of(command):
    """Those of the first program, without variables before it or a pipe or redirection after."""
    words = shlex.split(re.split(r"\s(?:\||2?>)", command)[0])
    while re.match(r"[A-Z_]+=", words[0]):
        del words[0]
    return [words[0].removeprefix(".venv/bin/"), *words[1:]]
