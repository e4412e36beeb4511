"""One product: an option means the same in every command, in Python, and to the shell."""

import inspect
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import pytest
import typer
from typer.testing import CliRunner

import feedrate
from feedrate.api import options
from feedrate.api.invocation import Invocation
from feedrate.cli.app import app
from feedrate.cli.parser import add_command
from feedrate.microbench import availability

COMMANDS = typer.main.get_command(app).commands
FUNCTIONS = ("measure", "diagnose", "compare", "inspect", "transfer", "cores", "micro")
# Where a command takes one value for another's list, or saves something else.
NARROWED = {
    ("--set", "diagnose"),
    ("--set", "compare"),
    ("--accelerators", "diagnose"),
    ("--output", "report"),
    ("--loader", "compare"),
    ("--stop", "diagnose"),
}


def options_of(name):
    found = (each for each in COMMANDS[name].params if each.param_type_name == "option")
    return {max(each.opts, key=len): each for each in found}


def help_of(*words):
    done = CliRunner().invoke(app, [*words, "--help"], prog_name="feedrate", env={"COLUMNS": "80"})
    assert done.exit_code == 0
    return done.output


def test_an_option_is_declared_alike_in_every_command():
    forms = defaultdict(set)
    for name in COMMANDS:
        for flag, each in options_of(name).items():
            text = re.sub(r"(in all|for each case)|Default: .*", "", each.help)
            if (flag, name) not in NARROWED:
                forms[flag].add((*each.opts, each.metavar, each.multiple, each.is_flag, text))
            assert each.is_flag or each.metavar, (name, flag)
    assert {flag: found for flag, found in forms.items() if len(found) > 1} == {}


def test_one_declaration_gives_the_flag_its_help_its_check_and_the_saved_command():
    tries = options.Option("Try this often.", "N", options.COUNT, least=1)

    def toy(*, most_tries: Annotated[int, tries] = 3, args: options.Args = None):
        return most_tries, Invocation(toy, locals()).command

    seen, toys = [], typer.Typer(rich_markup_mode=None)
    add_command(toys, toy, lambda call: seen.append(call()), "A toy.")
    assert "Try this often. Default: 3." in CliRunner().invoke(toys, ["--help"]).output
    assert "at least 1" in str(CliRunner().invoke(toys, ["--most-tries", "0"]).exception)
    for words in ([], ["--most-tries", "5", "--arg", "name=x"]):
        CliRunner().invoke(toys, words)
    saved = ["feedrate", "toy", "--most-tries", "5", "--arg", "name='x'"]
    assert seen == [(3, ["feedrate", "toy"]), (5, saved)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_parameter_of_a_function_is_on_the_command_line(name):
    parameters = inspect.signature(getattr(feedrate, name)).parameters.keys() - {
        "_observer",
        "_listener",
    }
    assert parameters <= {each.name for each in COMMANDS[name].params}


def test_a_keyword_has_one_type_and_default_in_every_function():
    forms = defaultdict(set)
    for name in FUNCTIONS:
        for each in inspect.signature(getattr(feedrate, name)).parameters.values():
            if each.kind == each.KEYWORD_ONLY and (f"--{each.name}", name) not in NARROWED:
                kind = getattr(each.annotation, "__origin__", each.annotation)
                forms[each.name].add((kind, each.default))
    assert {name: found for name, found in forms.items() if len(found) > 1} == {}


def test_the_public_names_are_these_and_each_is_described():
    others = {"FeedrateError", "Run", "configure", "load", "read", "watch"}
    assert set(feedrate.__all__) == {*FUNCTIONS, *others}
    assert all(getattr(feedrate, name).__doc__ for name in feedrate.__all__)


@pytest.mark.parametrize("words", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_fits_80_columns_and_has_examples_that_parse(words):
    text = help_of(*words)
    assert max(map(len, text.splitlines())) <= 80
    assert text.isascii()
    assert not re.search(r"[{<]|[a-z]\.\.\.$", text, re.MULTILINE)
    examples = re.findall(rf"^    (feedrate {''.join(words)}.*?)(?: >.*)?$", text, re.MULTILINE)
    assert examples
    for example in examples:
        _, name, *arguments = shlex.split(example)
        COMMANDS[name].make_context(name, arguments)


def test_the_drop_ins_help_has_an_example_too(monkeypatch):
    from feedrate.compat.petastorm.__main__ import _parser

    monkeypatch.setenv("COLUMNS", "80")
    text = _parser().format_help()
    assert max(map(len, text.splitlines())) <= 80
    assert _parser().parse_args(text.split("Example: ")[1].split()[3:]).workers_count == 4


@pytest.mark.parametrize("name", ["measure", "diagnose", "compare"])
def test_every_command_reads_a_step_time_alike(name):
    sources = ["some.module:name"] * (1 + (name == "compare"))
    with pytest.raises(feedrate.FeedrateError, match="or one of resnet50-a100"):
        getattr(feedrate, name)(*sources, step_time="resnet")
    with pytest.raises(feedrate.FeedrateError, match="as in 20ms, or raise --budget"):
        getattr(feedrate, name)(*sources, step_time=20)


def test_bash_completes_commands_options_and_values_without_a_heavy_import(tmp_path):
    lines = {
        "di": "diagnose",
        "measure --step-": "--step-time",
        "micro --mode sync,f": "sync,function",
        "generate web": "webdataset",
        "measure da": "",  # which leaves it to bash's own file names
    }
    script = "source <(_FEEDRATE_COMPLETE=source_bash feedrate)\n"
    script += 'read -ra spec <<< "$(complete -p feedrate)"\n'
    for line in lines:
        script += f"COMP_WORDS=(feedrate {line}); COMP_CWORD={len(line.split())}\n"
        script += '"${spec[-2]}" feedrate; echo "${COMPREPLY[*]}"\n'
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(
        ["bash", "-c", script], env=env, cwd=tmp_path, capture_output=True, text=True, timeout=100
    )
    assert done.stdout.splitlines() == list(lines.values())
    imported = set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))
    assert "typer" in imported
    assert not imported & {"numpy", "scipy", "pyarrow", "psutil", "PIL", "msgspec"}
    # Making dataclasses takes long enough to be felt.
    assert not imported & {"feedrate.model.result", "feedrate.agent.messages"}


def test_a_path_whose_framework_is_missing_gives_the_install_line(monkeypatch):
    monkeypatch.setattr(availability, "installed", lambda *_: [])
    with pytest.raises(feedrate.FeedrateError, match=r"feedrate\[tensorflow\]"):
        feedrate.transfer(path="session")
