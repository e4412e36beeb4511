"""The table of outputs. `feedrate --help` reads it, so a format's module is imported on demand.

A format is one module of this package and one line of `FORMATS`. The module has `KIND`, by which
an earlier file of the format is known, and `render`, which turns a Document into bytes.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from feedrate.model.run import Run


class Format(NamedTuple):
    module_name: str
    # Those of `-o` that choose it. Help names the first.
    suffixes: tuple[str, ...] = ()
    # It is for another program, so its `render` takes the Run's raw figures and no Document.
    is_export: bool = False
    is_binary: bool = False

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(f"{__package__}.{self.module_name}")


FORMATS = {
    "text": Format("text"),
    "markdown": Format("markdown", (".md", ".markdown")),
    "html": Format("page", (".html", ".htm")),
    "csv": Format("spreadsheet", (".csv",), is_export=True),
    "pyperf": Format("pyperf", (".json",), is_export=True),
    "tf-benchmark": Format("tf_benchmark", (".pb",), is_export=True, is_binary=True),
}


def notebook_cell(run: "Run") -> str:
    from feedrate.report import kinds, page

    return page.cell(kinds.document_of(run))
