"""Real runs that version 1 saved. Never edit or remake them: every release must open them."""

import json

import pytest

from feedrate.agent.errors import UsageError
from feedrate.api import report
from feedrate.cli.app import app
from feedrate.model import runfile
from tests.report.stored import FOLDER, NAMES, stored

WITHOUT_RATES = ("inspect", "trace")


def assert_holds(whole, part, place="run"):
    if isinstance(part, dict):
        for key, value in part.items():
            assert key in whole, f"{place}.{key} was lost"
            assert_holds(whole[key], value, f"{place}.{key}")
    elif isinstance(part, list):
        for index, pair in enumerate(zip(whole, part, strict=True)):
            assert_holds(*pair, f"{place}[{index}]")
    else:
        assert whole == part, place


def test_every_command_that_saves_a_run_has_one_stored():
    commands = {each.name for each in app.registered_commands}
    assert commands - {"generate", "report"} <= set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_stored_run_opens_with_every_key_and_value(name):
    saved = json.loads((FOLDER / f"{name}.json").read_text())
    assert saved["version"] == 1
    assert_holds(json.loads(runfile.encode(stored(name))), saved)


@pytest.mark.parametrize("format_name", report.FORMATS)
@pytest.mark.parametrize("name", NAMES)
def test_a_stored_run_draws_in_every_format(name, format_name):
    run = stored(name)
    if name in WITHOUT_RATES and format_name in ("pyperf", "tf-benchmark"):
        with pytest.raises(UsageError, match="no rate"):
            report.render(run, format_name)
    else:
        assert len(report.render(run, format_name)) > 100
