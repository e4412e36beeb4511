"""The demo: a diagnosis, with the command that it stands for and the way to the user's own."""

from dataclasses import replace

from feedrate.model.run import Run
from feedrate.report.document import Code, Document, Entry, Statement

# What the demo calls its script, and the function in it that yields the batches.
SCRIPT, LOADER = "train.py", "batches"


def with_its_command(document: Document, run: Run) -> Document:
    """A stored demo may be of a pipeline, which no such command gave."""
    if not (run.diagnosis and run.diagnosis.wall_clock):
        return document
    steps: list[Statement] = [
        "That was an unedited sample script. Try it on your own:",
        Code([f"feedrate diagnose --stop -- python {SCRIPT}"]),
        f"For a plain generator like the sample's, add --loader {SCRIPT}:{LOADER}.",
    ]
    cards = [replace(each, entries=[*map(_folded, each.entries)]) for each in document.findings]
    return replace(document, findings=cards, next_step=steps, footer=())


def _folded(entry: Entry) -> Entry:
    """Nobody copies the sample's fix, and the body of a function would push the verdict off."""
    if not isinstance(entry.content, Code) or not entry.content.text.startswith("def "):
        return entry
    first, *others = entry.content.lines
    lines = [f"{first} ...", *(each for each in others if not each.startswith(" "))]
    return replace(entry, content=replace(entry.content, on_screen=lines))
