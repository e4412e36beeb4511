"""The manual's commands and Python are run. Those that cannot be here are listed, and checked."""

import re

import pytest
import typer

from feedrate.cli.app import app
from feedrate.runners import allocators
from tests.docs.blocks import BLOCKS, PAGES, ROOT, words_of

COMMANDS = typer.main.get_command(app).commands
NOT_RUN = {
    r"^(\S*/)?(pip|pipx|uv|git|cd|source)\b|-m (pip|venv)\b": "it installs, or prepares to",
    r"^(make|\.ci/run)\b": "it builds an environment, or runs these tests",
    r"\bbenchmarks/": "it takes minutes, and make bench runs it",
    r"\bexamples/\w+/": "a story trains for minutes, and make bench runs it",
    r"--cluster\b|\bcluster=": "it needs a real cluster; tests/cluster has one on loopback",
    r"--commands\b": "it runs each command five times or more, and tests/cli does that",
    r"--loader \S+:(\d|\w+\.)": "it names the reader's own line or method, as tests/cli does",
    r"--device cuda\b": "it needs a GPU",
    r"--path grpc\b": "it starts TensorFlow's server, as tests/transfer does in a private network",
    r"\.venv-petastorm/": "it needs Petastorm's environment, in which tests/engines runs it",
    r"WorkerPoolType\.PROCESS": "its workers take seconds to start, and tests/compat runs it",
    r"\btf\.test\.main\(": "it takes over the process, so tests/compat runs one like it",
}
# The default runs of these take a minute or two, over every framework.
ADDED = {
    r"^feedrate transfer$": " --framework numpy --size-mb 1",
    r"^feedrate transfer --path session": " --allocator glibc --direction to-python",
    r"^feedrate (micro|cores)$": " --framework numpy",
    r"^feedrate micro .*--profile": " --framework tensorflow",
}
# A second is enough unless the machine is busy. A proof of a fix needs several.
BUDGETS_SECONDS = (1.0, 10.0, 40.0)


def is_run(text, block):
    is_a_story = block.page.is_relative_to(ROOT / "examples")
    return not (is_a_story or any(re.search(pattern, text) for pattern in NOT_RUN))


def check_without_running(command):
    program, *arguments = words_of(command)
    if program == "feedrate":
        COMMANDS[arguments[0]].make_context(arguments[0], arguments[1:])
    if program == "make":
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
        assert {each for each in arguments if "=" not in each} <= set(targets)
    for extras in re.findall(r"(?:feedrate|\.)\[([\w,]+)\]", command):
        for extra in extras.split(","):
            assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()
    for path in re.findall(r"\b(?:examples|benchmarks)/[\w/]+\.py|\.ci/run", command):
        assert (ROOT / path).is_file()


def check_advice(command, output):
    """The demo shows what diagnose prints, and report what another command did."""
    name = words_of(command)[1]
    if name in COMMANDS.keys() - {"demo", "report"}:
        own = {flag for each in COMMANDS[name].params for flag in each.opts}
        advice = re.sub(r"^ *feedrate .*", "", output, flags=re.MULTILINE)
        assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", advice)) <= own, output


@pytest.mark.parametrize("block", [each for each in BLOCKS if each.commands], ids=str)
def test_the_commands_work(manual, block):
    if "allocator=tcmalloc" in block.text and (reason := allocators.why_absent("tcmalloc")):
        pytest.skip(reason)
    for command in block.commands:
        if not is_run(command, block):
            check_without_running(command)
            continue
        is_ours = re.match(r"feedrate |python -m (feedrate|pyperf)\b", " ".join(words_of(command)))
        assert is_ours, f"Let this test run {command!r}, or give the reason in NOT_RUN."
        command += "".join(more for pattern, more in ADDED.items() if re.search(pattern, command))
        for manual.budget_seconds in BUDGETS_SECONDS:
            code, output = manual.run(command)
            if code != 1:
                break
        assert code == 0, f"{command}\n{output}"
        check_advice(command, output)


@pytest.mark.parametrize("block", [each for each in BLOCKS if each.language == "python"], ids=str)
def test_the_python_works(manual, block):
    compile(block.text, str(block), "exec")
    if not is_run(block.text, block):
        return
    for manual.budget_seconds in BUDGETS_SECONDS[".proof" in block.text :]:
        try:
            manual.execute(block.text)
            break
        except (AttributeError, StopIteration):  # a figure or a proof may have lacked the time
            if manual.budget_seconds == BUDGETS_SECONDS[-1]:
                raise


def test_every_command_is_run_from_the_manual():
    shown = {words_of(c)[1] for each in BLOCKS for c in each.commands if is_run(c, each)}
    assert COMMANDS.keys() <= shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in anchors, path
