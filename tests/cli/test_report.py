import json
import shutil

import pytest

from feedrate.api import report
from feedrate.cli.app import app
from tests.report.stored import FOLDER, stored

SOURCE = "import time\ndef naps():\n    while True:\n        time.sleep(0.001)\n        yield 1\n"


@pytest.fixture
def saved(shell):
    return shutil.copy(FOLDER / "measure.json", shell.folder / "run.json")


def refusal(shell, *arguments):
    done = shell.run(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Traceback" not in done.stderr
    return done.stderr


def test_a_report_goes_to_standard_output_or_to_a_file_of_its_suffix(shell, saved):
    for arguments, format_name in (((), "text"), (("--format", "csv"), "csv")):
        expected = report.render(stored("measure"), format_name).decode()
        printed = shell.run("report", saved, *arguments).stdout
        assert printed == expected.removesuffix("\nSaved by feedrate report.\n")
    assert shell.run("report", saved, "-o", "out.MD").returncode == 0
    assert (shell.folder / "out.MD").read_bytes() == report.render(stored("measure"), "markdown")


def test_the_format_that_is_named_wins_over_the_suffix():
    assert report.choose_format("csv", "out.html") == "csv"
    assert report.choose_format(None, "out.log") == "text"


def test_an_earlier_report_survives_one_that_cannot_be_made(shell):
    shell.write("out.pb", "earlier")
    assert "no rate" in refusal(shell, "report", FOLDER / "inspect.json", "-o", "out.pb", "--force")
    assert [path.read_text() for path in shell.folder.iterdir()] == ["earlier"]


def test_bad_input_is_named(shell, saved):
    assert "markdown" in refusal(shell, "report", saved, "--format", "pdf")
    run = json.loads(saved.read_text())
    run["results"][0]["rate"]["low"] = 0
    saved.write_text(json.dumps(run))
    assert "impossible" in refusal(shell, "report", saved, "--format", "html")


def test_every_command_that_saves_a_run_can_save_a_page():
    for command in app.registered_commands:
        options = command.callback.__annotations__
        assert ("html" in options) == ("output" in options), command.callback.__name__


def test_measure_saves_the_page_of_its_run(shell):
    shell.write("source.py", SOURCE)
    run = shell.json("measure", "source.py:naps", "--budget", "1s", "--html", "page.html")
    assert run["started"] in (shell.folder / "page.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("measure", "source.py:naps", "--html", "no/page.html"), "is not a folder"),
        (("measure", "source.py:naps", "--html=./source.py"), "overwrite"),
        (("measure", "source.py:naps", "-o", "out", "--html", "out"), "overwrite"),
        (("watch", "--html", "source.py", "--", "python", "source.py"), "overwrite"),
    ],
)
def test_a_page_is_checked_before_anything_runs(shell, arguments, cause):
    shell.write("source.py", "open('ran', 'w')")
    assert cause in refusal(shell, *arguments)
    assert [path.name for path in shell.folder.iterdir()] == ["source.py"]
