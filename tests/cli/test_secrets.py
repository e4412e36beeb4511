"""Made-up secrets, from the command line to every output. Each has `hush` in it."""

import json

import pytest

REFUSED = """
    import os, pathlib, urllib.parse

    def make(url, options):
        part = urllib.parse.urlsplit(url)
        signature = urllib.parse.parse_qs(part.query)["sig"][0]
        given = [part.path, part.query, signature, options, os.getenv("WHO"), os.getenv("DB_PASS")]
        try:
            raise OSError(pathlib.Path("config").read_text())
        except OSError:
            raise OSError(given, "https://hooks.example.com/services/hush-source") from None
"""
SWEPT = """
    import itertools, time

    def make(url):
        for number in itertools.count():
            time.sleep(0.001)
            yield number
"""


def saved(shell):
    return json.loads((shell.folder / "run.json").read_text())


def everything(shell, done, *formats):
    """The terminal's text, and each file that the command and `report` wrote."""
    reports = [
        shell.run("report", "run.json", "--format", each, "-o", f"out.{each}") for each in formats
    ]
    assert [each.stderr for each in reports if each.returncode] == []
    files = [*shell.folder.glob("out.*"), shell.folder / "run.json"]
    return done.stdout + done.stderr + "".join(each.read_text(errors="replace") for each in files)


def test_a_source_that_fails_repeats_none_of_its_secrets(shell):
    shell.write("pipe.py", REFUSED)
    shell.write("config", "pipe:curl -u me:hush-config https://host/a.tar?sig=hush-signed")
    shell.env["DB_PASS"] = "hush-inherited"
    done = shell.run(
        *("measure", "pipe.py:make", "-o", "run.json", "--html", "out.page.html"),
        *("--arg", "url=https://host/hush-path/a.tar?sv=1&sig=hush%2Bquery"),
        *("--arg", "options={'user': 'me', 'password': 'hush\\\\arg'}", "--env", "WHO=hush!env"),
    )
    assert done.returncode == 1
    assert 'pipe.py", line 11, in make' in done.stderr
    assert "url='https://host/***/a.tar?***'" in saved(shell)["command"]
    assert "hush" not in everything(shell, done, "markdown", "csv")


def test_the_cases_of_a_sweep_stay_apart_in_every_export(shell):
    shell.write("pipe.py", SWEPT)
    done = shell.run(
        *("measure", "pipe.py:make", "--set", "url=https://host/hush-a,https://host/hush-b"),
        *("--steps", 20, "--budget", 1, "-o", "run.json", "--trace", "out.trace", "--json"),
    )
    assert done.returncode == 0, done.stderr
    names = [each["name"] for each in saved(shell)["results"]]
    assert len(set(names)) == 2
    assert all(name in (shell.folder / "out.trace").read_text() for name in names)
    assert "hush" not in everything(shell, done, "html", "pyperf", "tf-benchmark")


@pytest.mark.parametrize("name", ["watch", "diagnose"])
def test_a_command_is_saved_readable_and_without_its_secrets(shell, name):
    script = (
        "API_KEY=@@ true fit --epochs 3 --data.password @@ --logger.init_args.api_key=@@ -p@@ "
        "--lr 1e-3 -u me:@@ +db.pass=@@ WANDB.API_KEY @@ --hook https://hooks.example.com/@@"
    )
    command = ["sh", "-c", script.replace("@@", "hush"), "--model", "resnet50", "hushq7Zk2xWv9L"]
    done = shell.run(name, "-o", "run.json", "--html", "out.page.html", "--", *command)
    shown = ["sh", "-c", script.replace("@@", "***"), "--model", "resnet50", "***"]
    assert saved(shell)["command"][-6:] == shown
    assert "hush" not in everything(shell, done, "markdown")


def test_an_error_that_ends_the_command_repeats_no_secret(shell):
    shell.write("pipe.py", "items = range(10)")
    done = shell.run("measure", "pipe.py:items", "--env", "https://me:hush@host/hush-path")
    assert done.returncode == 2
    assert "--env takes NAME=VALUE, not 'https://***@host/***'" in done.stderr
