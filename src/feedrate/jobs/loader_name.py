"""`--loader FILE:NAME`: check it against the file, without running that, and say what it met."""

import ast
import difflib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from feedrate.agent.errors import UsageError
from feedrate.agent.hook.named_loader import DEFINED, Target
from feedrate.jobs import track_roles
from feedrate.jobs.track import Track

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SCOPES = (*_FUNCTIONS, ast.ClassDef)
# As many as fit in a line or two.
_MOST_LISTED = 8


def target_of(text: str) -> Target:
    place, _, name = text.rpartition(":")
    if not (place and (name.isdecimal() or _is_dotted(name))):
        raise UsageError(
            f"--loader takes FILE:NAME or FILE:LINE, as in train.py:get_batch, not {text!r}."
        )
    path, module = _located(place, needs_file=name.isdecimal())
    tree = _parsed(path) if path else None
    if name.isdecimal():
        lines = _statement_lines(tree, place, int(name)) if tree else (int(name),)
        return Target(path, module, "", lines)
    if tree:
        _check_name(tree, place, name)
    return Target(path, module, name)


def why_unmatched(text: str, folder: Path, tracks: list[Track]) -> str | None:
    """None if a loader that it names has been seen."""
    if any(track.facts.is_named for track in tracks):
        return None
    if text.rpartition(":")[2].isdecimal():
        why = "no loader that was read had been made by that line"
    else:
        try:
            why = (folder / DEFINED).read_text(errors="replace") or (
                "it was defined, but no loop has read it outside another loader or a worker"
            )
        except OSError:
            why = "no process has run that file as far as its definition"
    names = track_roles.names(tracks)
    seen = f"Those seen: {_listed(names)}." if names else "No other was seen."
    return f"--loader {text} matches no loader: {why}. {seen}"


def _is_dotted(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)


def _located(place: str, needs_file: bool) -> tuple[str, str]:
    """Its path and its module's name. The script's interpreter may have modules that this lacks."""
    if os.path.isfile(place):
        return os.path.abspath(place), ""
    if _is_dotted(place) and not place.endswith(".py"):
        stem = os.path.abspath(place.replace(".", os.sep))
        path = next(filter(os.path.isfile, [f"{stem}.py", f"{stem}{os.sep}__init__.py"]), "")
        if path or not needs_file:
            return path, place
    folder = Path(place).parent
    close = difflib.get_close_matches(place, list(map(str, folder.glob("*.py"))), n=1)
    hint = f"Did you mean {close[0]}?" if close else "Give its path from the working folder."
    raise UsageError(f"--loader: there is no file {place}. {hint}")


def _parsed(path: str) -> ast.Module | None:
    """None if it is not this Python's syntax. The script's own may be newer."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"--loader: cannot read {path}: {error.strerror}.") from None
    except (SyntaxError, ValueError, RecursionError):
        return None


def _statement_lines(tree: ast.Module, place: str, line: int) -> tuple[int, ...]:
    """A call may be spread over lines, of which Python reports one."""
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt):
            body = getattr(node, "body", None)
            end = max(body[0].lineno - 1, node.lineno) if body else node.end_lineno or node.lineno
            if node.lineno <= line <= end:
                return tuple(range(node.lineno, end + 1))
    raise UsageError(
        f"--loader: {place} has no code at line {line}. Give the line that makes the loader, "
        "which a report has beside its kind."
    )


def _check_name(tree: ast.Module, place: str, name: str) -> None:
    """Refuses only what cannot be there when the file runs."""
    scope: ast.AST = tree
    for part in name.split("."):
        bound = dict(_bindings(scope))
        if scope is tree:
            declared = (each for each in ast.walk(tree) if isinstance(each, ast.Global))
            bound = {key: each for each in declared for key in each.names} | bound
        if part not in bound:
            if "*" in bound or getattr(scope, "bases", None):
                return
            raise UsageError(f"--loader: {place} has no {name!r}. {_hint(tree, name)}")
        scope = bound[part]
        if not isinstance(scope, _SCOPES):
            return
        if isinstance(scope, _FUNCTIONS) and part != name.rpartition(".")[2]:
            raise UsageError(f"--loader: {place} has no {name!r}. {_hint(tree, name)}")


def _bindings(scope: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, _SCOPES):
            yield node.name, node
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0], node
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id, node
        else:
            yield from _bindings(node)


def _definitions(scope: ast.AST, prefix: str = "") -> Iterator[str]:
    for name, node in _bindings(scope):
        if isinstance(node, _SCOPES):
            yield prefix + name
        if isinstance(node, ast.ClassDef):
            yield from _definitions(node, f"{prefix}{name}.")


def _hint(tree: ast.Module, name: str) -> str:
    last = name.rpartition(".")[2]
    for node in ast.walk(tree):
        if isinstance(node, _FUNCTIONS) and last in dict(_bindings(node)):
            return (
                f"{last!r} is local to {node.name}(), and out of reach. Move it to the top level, "
                "or loop over feedrate.watch(loader)."
            )
    names = list(dict.fromkeys(_definitions(tree)))
    close = [each for each in names if each.endswith(f".{last}")]
    if close := close or difflib.get_close_matches(name, names):
        return f"Did you mean {' or '.join(close)}?"
    return f"It defines: {_listed(names) or 'no function or class'}."
