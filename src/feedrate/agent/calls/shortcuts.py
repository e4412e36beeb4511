"""Two settings that any pipeline has, each of which spares it a call of the user's.

`once` is a fix: the call's result is kept for as long as the variables that it names are the same.
`replay` is only an experiment: the call gives recorded results, which are those of other records.
"""

from __future__ import annotations

import ast
import contextlib
import copy
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..errors import UsageError
from ..settings import ONCE, REPLAY, Settings
from . import rewriting, sites, values
from .call import Call, Site

_APART = "; "
# For a function that several loaders share, as those for training and validation do.
_MOST_KEPT = 8


def once_value(calls: Iterable[Call]) -> str:
    here = os.getcwd() + os.sep
    return _APART.join(f"{os.path.normpath(e.where).removeprefix(here)}:{e.label}" for e in calls)


def replay_value(calls: Iterable[Call], most_results: int | None = None) -> str:
    """A call without a tape is left out by the one around it."""
    return json.dumps([[e.site, e.tape, e.is_changed_later, most_results] for e in calls])


def joined(first: Settings, second: Settings) -> Settings:
    """With the calls that either replays."""
    calls = [call for each in (first, second) for call in json.loads(str(each.get(REPLAY, "[]")))]
    return {**first, **second, **({REPLAY: json.dumps(calls)} if calls else {})}


def needs_a_seal(settings: Settings) -> bool:
    """Until its records are checked, a call that is made once may give wrong ones too."""
    return any(value and (key == ONCE or is_replay(key)) for key, value in settings.items())


def is_replay(setting: str) -> bool:
    """Also of a stage that a library runs outside Python."""
    return setting.rpartition(".")[2] == REPLAY


def request(settings: Settings) -> Callable[[], None]:
    """Returns what begins them, once the pipeline is built and its functions exist."""
    own: list[_Once | _Replay] = [
        *map(_Once, filter(None, str(settings.get(ONCE) or "").split(_APART)))
    ]
    own += [_Replay(str(settings[REPLAY]))] if settings.get(REPLAY) else []
    for each in own:
        rewriting.request(each)
    rewriting.refresh()

    def begin() -> None:
        rewriting.refresh()
        for each in own:
            each.begin()

    return begin


class _Once(rewriting.Hooks):
    def __init__(self, value: str, is_begun: bool = False) -> None:
        if not (parts := re.fullmatch(r"(.+?):(\d+):(.+)", value)):
            raise UsageError(f"{ONCE} takes FILE:LINE:CALL as a finding gives it, not {value!r}.")
        self._value, self._is_begun = value, is_begun
        self._path, self._line, self._label = os.path.normpath(parts[1]), int(parts[2]), parts[3]
        self._found: list[sites.Found] = []
        # By the process and the inputs: the result, and the inputs, which the key needs alive.
        self._kept: dict[Any, tuple[Any, list[Any]]] = {}

    def __reduce__(self) -> Any:
        return _Once, (self._value, self._is_begun)

    def wants(self, path: str) -> bool:
        """By its end, since the pipeline may have changed the working folder."""
        return f"{os.sep}{os.path.normpath(path)}".endswith(os.sep + self._path)

    def begin(self) -> None:
        if not self._found:
            raise UsageError(
                f"{self._path} has no {self._label} on line {self._line}, or is not loaded."
            )
        self._is_begun = True

    def rewrite(self, found: sites.Found, node: Any) -> Any:
        if (found.site.line, found.label) != (self._line, self._label) or found.kind == "loop":
            return node
        number = ast.Constant(len(self._found))
        self._found.append(found)
        kept = rewriting.call(self, "kept", number, rewriting.inputs(found))
        keep = rewriting.call(self, "keep", number, rewriting.inputs(found), node)
        return ast.Subscript(ast.BoolOp(ast.Or(), [kept, keep]), ast.Constant(0), ast.Load())

    def kept(self, number: int, roots: Iterator[Any]) -> tuple[Any, list[Any]] | None:
        return self._kept.get(self._key(number, roots)[0])

    def keep(self, number: int, roots: Iterator[Any], result: Any) -> tuple[Any, list[Any]]:
        if not self._is_begun:
            return result, []
        if self._found[number].is_entered:  # it is to stay open
            result = contextlib.nullcontext(result.__enter__())
        if len(self._kept) >= _MOST_KEPT:
            self._kept.clear()
        key, inputs = self._key(number, roots)
        kept = self._kept[key] = result, inputs
        return kept

    def _key(self, number: int, roots: Iterator[Any]) -> tuple[Any, list[Any]]:
        """A forked worker makes its own, as an open file must not be shared."""
        inputs = values.inputs_of(self._found[number].inputs, roots)
        return (os.getpid(), number, values.key_of(inputs)), inputs


class _Replay(rewriting.Hooks):
    def __init__(self, value: str, is_begun: bool = False) -> None:
        self._value, self.is_begun = value, is_begun
        self._tapes = {Site(*site): tape for site, *tape in json.loads(value)}
        self._results: list[Iterator[Any]] = []

    def __reduce__(self) -> Any:
        return _Replay, (self._value, self.is_begun)

    def wants(self, path: str) -> bool:
        return any(site.path == path for site in self._tapes)

    def begin(self) -> None:
        self.is_begun = True

    def rewrite(self, found: sites.Found, node: Any) -> Any:
        tape, copies, most_results = self._tapes.get(found.site, (None, False, None))
        if tape is None:
            return node
        results: Iterator[Any] = itertools.cycle(values.recorded(tape)[:most_results])
        if copies:  # or they would grow, or drift, with each use
            is_loop = found.kind == "loop"
            results = map(
                (lambda parts: [*map(copy.copy, parts)]) if is_loop else copy.copy, results
            )
        self._results.append(results)
        # What the call is given is still worked out, unless that is to be left out as well.
        given = (sites.at(place) for place in sites.operand_places(node))
        given = (copy.deepcopy(each) for each in given if not self._is_left_out(found.site, each))
        take = rewriting.call(self, "take", ast.Constant(len(self._results) - 1), *given)
        is_begun = rewriting.hook(self, "is_begun")
        if found.kind != "loop":
            return ast.IfExp(is_begun, take, node)
        outputs = rewriting.variables(list(found.outputs), ast.Store())
        return ast.If(is_begun, [ast.Assign([outputs], take)], [node])

    def _is_left_out(self, site: Site, operand: ast.AST) -> bool:
        placed = (each for each in ast.walk(operand) if getattr(each, "end_lineno", None))
        inner = (sites.site_of(site.path, each) for each in placed)
        return any(each in self._tapes and not self._tapes[each][0] for each in inner)

    def take(self, number: int, *_given: Any) -> Any:
        return next(self._results[number])
