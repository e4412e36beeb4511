"""A run of each command, as version 1 saved it. Add to these files, and never change them."""

import io
import json
from pathlib import Path

import pytest

import feedrate
from feedrate.model import runfile
from feedrate.report import text

FILES = sorted(Path(__file__).with_name("version_1").glob("*.json"))


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_it_opens_with_nothing_lost_and_is_drawn(file):
    run = feedrate.load(file)
    assert run.command[1] == file.stem
    assert is_within(json.loads(file.read_text()), json.loads(runfile.encode(run)))
    text.draw(run, drawn := io.StringIO())
    assert drawn.getvalue().strip()


@pytest.mark.parametrize("name", ["measure", "diagnose", "compare", "micro", "cores", "transfer"])
def test_a_run_that_timed_something_can_be_compared_with_itself(name):
    file = FILES[0].with_stem(name)
    run = feedrate.compare(file, file)
    assert {each.speedup.value for each in run.comparisons if each.speedup} == {1}
    assert run.compared.only_baseline == run.compared.only_candidate == []
