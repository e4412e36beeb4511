"""Python imports this at start-up, because `feedrate watch` puts its folder on PYTHONPATH.

It runs in every Python process below the command, so it loads only two small modules until a
library of loaders is imported. It gives way at once to the `sitecustomize` that it has hidden.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
FOLDER = os.environ.get("FEEDRATE_WATCH", "")
# The agent's name where it is loaded by its path, as this interpreter need not have feedrate.
PACKAGE = "_feedrate_agent"
ARGV = getattr(sys, "argv", None)


def load(name: str) -> "Any":
    __import__(PACKAGE + "." + name)
    return sys.modules[PACKAGE + "." + name]


def leave(name: str, text: str) -> None:
    try:
        with open(os.path.join(FOLDER, name), "w", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError:
        return


def await_library(package: str) -> None:
    def watch(_module: object) -> None:
        try:
            load("hook.entry").watch_library(package)
        except Exception as error:
            leave("fault", "The hook could not watch " + package + ": " + repr(error))

    load("import_hooks").when_imported(package, watch)


def await_argparse() -> None:
    def watch(argparse: object) -> None:
        load("command_line").watch_argparse(argparse, ARGV)

    load("import_hooks").when_imported("argparse", watch)


def await_named_loader() -> None:
    named = load("hook.named_loader")

    def watch(namespace: "dict[str, Any]", name: str) -> None:
        try:
            leave(named.DEFINED, load("hook.named_code").watch(namespace, name) or "")
        except Exception as error:
            leave(named.DEFINED, "the hook failed on it with " + repr(error))

    named.expect(FOLDER, watch)


def hook() -> None:
    leave("hooked", "")
    agent = sys.modules[PACKAGE] = type(sys)(PACKAGE)
    agent.__path__ = [os.path.dirname(os.path.dirname(HERE))]
    for package in load("loaders.libraries").LOADERS:
        await_library(package)
    await_argparse()
    if os.path.exists(os.path.join(FOLDER, "loader")):
        await_named_loader()


def give_way() -> None:
    """If there is no other, the ImportError tells `site` so, as it would have without this one."""
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != HERE]
    del sys.modules[__name__]
    __import__(__name__)


try:
    if os.path.isdir(FOLDER):
        hook()
except Exception as error:  # as in a Python that is too old for the agent
    leave("fault", "The hook could not start: " + repr(error))
give_way()
