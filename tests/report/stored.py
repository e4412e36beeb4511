"""The stored runs of every command, as they are and with hostile text in them."""

from dataclasses import replace
from pathlib import Path

import feedrate
from feedrate.model.secrets.redaction import with_texts

FOLDER = Path(__file__).parents[1] / "model" / "runs" / "v1"
NAMES = sorted(path.stem for path in FOLDER.glob("*.json"))
# Of one script with a training and a validation loader, diagnosed and watched.
JOBS = {path.stem: path for path in sorted(Path(__file__).with_name("runs").glob("*.json"))}

# Markup of HTML, plotly, Markdown and rich, an escape code, and an undecodable byte.
HOSTILE = (
    "</script><img src=x onerror=document.title='ran'><a href='page'>link</a> <!-- &lt; \" "
    "| **bold** [link](page) `code` ``` [red]red[/red] \x1b[31m \udcff\n# heading"
)
# The reports look these up, or tell the kind of run by them.
_KEYWORDS = {"memcpy", "to-python", "from-python", "records"}


def stored(name):
    return feedrate.load(JOBS.get(name, FOLDER / f"{name}.json"))


def hostile(run):
    kept = _KEYWORDS | {each.code for result in run.results or () for each in result.warnings}
    changed = with_texts(run, lambda text: text if text in kept else f"={text}{HOSTILE}")
    machine = replace(changed.machine, versions={HOSTILE: HOSTILE})
    return replace(changed, command=[*run.command[:2], *changed.command[2:]], machine=machine)
