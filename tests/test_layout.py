"""What docs/architecture.md says of the source. import-linter checks its layers."""

import graphlib
import re
from pathlib import Path

import grimp

import feedrate

PACKAGE = Path(feedrate.__file__).parent


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside a function, or only for types, count too."""
    graph = grimp.build_graph("feedrate", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(graph.modules)


def test_every_file_that_the_architecture_names_is_there():
    text = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()
    named = set(re.findall(r"`(\w+/[\w/.]*)`", text)) - {"tests/seams/"}
    assert len(named) > 20
    assert [name for name in sorted(named) if not (PACKAGE / name).exists()] == []
