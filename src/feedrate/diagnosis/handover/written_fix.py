"""A change of settings as the user would make it: words for the command, and edits to files.

The two together give all of the change, and neither breaks the script without the other.
"""

import ast
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from feedrate.agent import command_line
from feedrate.agent.arguments import Argument
from feedrate.agent.profile import Rewrite, Tunable
from feedrate.agent.settings import Settings, SettingValue
from feedrate.diagnosis import fixes
from feedrate.diagnosis.handover import names, value_trail
from feedrate.diagnosis.handover.source_file import Replacement, SourceFile, Sources, UnclearError
from feedrate.diagnosis.handover.value_trail import Spot, Trail
from feedrate.model.diagnosis import Edit

# What a DataLoader refuses without workers, and the values that it takes then.
_NEED_WORKERS: Settings = {
    "persistent_workers": False,
    "prefetch_factor": None,
    "multiprocessing_context": None,
    "timeout": 0,
}
# The modules that a rewrite may name, and what they may be imported as.
_MODULES = {"tf": ("tensorflow", "tensorflow.compat.v2"), "grain": ("grain", "grain.python")}
_MOST_PLACES = 3


@dataclass
class _Part:
    """One argument's new value."""

    setting: str
    value: SettingValue
    now: SettingValue
    trail: Trail
    # Either the words for the command, or the place to write the text at.
    words: list[str] = field(default_factory=list)
    spot: Spot | None = None
    text: str = ""
    note: str | None = None
    # The settings of the change that it is there for.
    serves: str = ""

    def write_at_the_call(self) -> None:
        if not self.trail.spots:
            raise UnclearError(f"{self.setting} has to be set with others, and not by a flag")
        self.words, self.spot = [], self.trail.spots[0]


class WrittenFix:
    def __init__(
        self, sources: Sources, command: Sequence[str], has_defaults: bool = False
    ) -> None:
        self.flag: list[str] = []
        # Why there can be no patch.
        self.obstacle: str | None = None
        self._sources, self._command, self._has_defaults = sources, command, has_defaults
        self._edits: list[tuple[set[str], Edit]] = []
        self._replacements: dict[SourceFile, list[Replacement]] = defaultdict(list)
        self._parts: list[_Part] = []

    def add(self, change: fixes.Change, tunables: Sequence[Tunable]) -> None:
        """For one loader, which has these `tunables`."""
        by_call: dict[tuple[str, ...], list[fixes.Edit]] = defaultdict(list)
        for edit in change.edits:
            argument = edit.tunable.argument
            by_call[argument.lines if argument else (edit.tunable.setting,)].append(edit)
        for edits in by_call.values():
            note = None
            try:
                if edits[0].tunable.argument:
                    self._add_arguments(edits, tunables)
                    continue
                note = self._add_rewrites(edits[0])
            except UnclearError as error:
                self.obstacle = self.obstacle or str(error)
            own = replace(change, edits=tuple(edits))
            first = edits[0].tunable
            where = first.argument.lines[0] if first.argument else first.where or change.where
            now = {each.tunable.setting: each.tunable.now for each in edits}
            shown = now if first.argument or (type(first.now) is int and first.now > 0) else {}
            self._edits.append((set(now), Edit(code=own.code, where=where, now=shown, note=note)))

    def edits(self, settings: Iterable[str]) -> list[Edit]:
        """Those that give these settings, the flags first."""
        wanted, found = set(settings), []
        groups: dict[object, list[_Part]] = defaultdict(list)
        for part in (each for each in self._parts if each.serves in wanted):
            groups[part.spot and (part.spot.call or part.spot.value)].append(part)
        found += [_edit(list({p.setting: p for p in parts}.values())) for parts in groups.values()]
        found += [edit for own, edit in self._edits if own & wanted]
        distinct = {(each.code, each.where): each for each in found}
        return sorted(distinct.values(), key=lambda each: not each.is_flag)

    def changed_files(self) -> dict[SourceFile, bytes]:
        """Raises `UnclearError` if a part of the change is neither in these nor in the flag."""
        if self.obstacle:
            raise UnclearError(self.obstacle)
        made = {file: list(each) for file, each in self._replacements.items()}
        missing: dict[tuple[SourceFile, ast.Call, ast.expr | None], dict[str, str]] = {}
        for part in self._parts:
            if (spot := part.spot) and spot.value:
                made.setdefault(spot.file, []).append(spot.file.replacing(spot.value, part.text))
            elif spot and spot.call:
                missing.setdefault((spot.file, spot.call, spot.mapping), {})[spot.name] = part.text
        for (file, call, mapping), values in missing.items():
            added = [file.overriding(mapping, values)] if mapping else file.adding(call, values)
            made.setdefault(file, []).extend(added)
        return {file: file.changed(each) for file, each in made.items()}

    # Arguments of one call

    def _add_arguments(self, edits: Sequence[fixes.Edit], tunables: Sequence[Tunable]) -> None:
        argument = edits[0].tunable.argument
        assert argument is not None
        known = {
            each.setting: each
            for each in [*tunables, *(edit.tunable for edit in edits)]
            if each.argument and each.argument.lines == argument.lines
        }

        def part_for(setting: str, value: SettingValue, serves: str) -> _Part:
            tunable = known.get(setting)
            own = tunable.argument if tunable and tunable.argument else _beside(argument, setting)
            return replace(
                self._part(own, setting, value, tunable.now if tunable else None), serves=serves
            )

        parts: dict[str, _Part] = {}
        for edit in edits:
            setting = edit.tunable.setting
            # A call that has workers persist whenever there are some needs no word about that.
            also = {k: each for k, each in edit.tunable.also.items() if k not in _NEED_WORKERS}
            for name, value in {**also, setting: edit.value}.items():
                if name == setting or name not in known or known[name].now != value:
                    parts[name] = part_for(name, value, setting)
        count = next((each for each in known.values() if each.kind == "processes"), None)
        if count and parts.keys() & _NEED_WORKERS:
            _guard(parts, parts.get(count.setting) or part_for(count.setting, count.now, ""))
        if count and count.setting in parts and parts[count.setting].value == 0:
            # Another loader that the flag feeds may need its workers.
            if parts[count.setting].trail.read_at:
                parts[count.setting].write_at_the_call()
            for name in _NEED_WORKERS.keys() & (argument.takes.keys() | known.keys()):
                part = part_for(name, _NEED_WORKERS[name], count.setting)
                if _would_be_refused(part):
                    parts[name] = part
                    part.write_at_the_call()
                    parts[count.setting].write_at_the_call()
        for part in parts.values():
            if part.words and not any(each.words == part.words for each in self._parts):
                self.flag += part.words
            part.note = part.note or _side_effect(part)
            self._parts.append(part)

    def _part(
        self, argument: Argument, setting: str, value: SettingValue, now: SettingValue
    ) -> _Part:
        trail = value_trail.follow(argument, now, self._sources, self._has_defaults)
        part = _Part(setting, value, now, trail, text=repr(value))
        words = _words(trail, value)
        if words and self._takes_words(argument):
            part.words = words
            return part
        if words:
            part.note = (
                f"The script's {shlex.join(words)} does it too, but this command does not end "
                "with the script's own arguments."
            )
        if not trail.best:
            way = f"it is set by {shlex.join(words)}" if words else "it is not in the source"
            raise UnclearError(f"a parser gives {argument.keyword} at {trail.where}, and {way}")
        part.spot = trail.best
        return part

    def _takes_words(self, argument: Argument) -> bool:
        """A shell script or a shell's `-c` would not hand them on."""
        return any(
            command_line.ending(self._command[-count:]) == checksum
            for count, checksum in argument.endings
            if count <= len(self._command)
        )

    # Other mechanical changes

    def _add_rewrites(self, edit: fixes.Edit) -> str | None:
        """Returns what else they reach."""
        if not edit.tunable.rewrites:
            raise UnclearError(f"the edit for {edit.tunable.setting} is not a mechanical one")
        note = None
        for rewrite in edit.tunable.rewrites:
            file, line = self._sources.at(rewrite.argument.lines[0])
            text = _with_their_imports(file, rewrite.text.replace("{}", str(edit.value)))
            if rewrite.how in ("decorator", "statement"):
                helper = rewrite.helper.replace("{}", str(edit.value))
                self._replacements[file] += _around_a_function(file, line, rewrite, helper)
                continue
            _, call = value_trail.library_call(rewrite.argument, self._sources)
            note = _for_each_call(file, call)
            if rewrite.how == "argument":
                trail = value_trail.follow(rewrite.argument, None, self._sources)
                part = _Part(rewrite.argument.keyword, edit.value, None, trail, text=text)
                part.write_at_the_call()
                self._parts.append(part)
            elif names.callee(call) == "__init__":
                raise UnclearError(f"{file.where(call)} is in a class of the script's own")
            else:
                self._replacements[file].append(file.chaining(call, text))
        return note


def _beside(argument: Argument, setting: str) -> Argument:
    if setting not in argument.takes:
        raise UnclearError(f"{argument.call} has no argument for {setting}")
    keyword, position = argument.takes[setting]
    return replace(argument, keyword=keyword, position=position, options=())


def _words(trail: Trail, value: SettingValue) -> list[str]:
    if not (option := trail.option):
        return []
    if isinstance(value, bool):
        return list(option.on if value else option.off)
    if not isinstance(value, int) or (option.choices and value not in option.choices):
        return []
    return [word.replace("{}", str(value)) for word in option.counted]


def _guard(parts: dict[str, _Part], count: _Part) -> None:
    """What needs workers is written so that the script still runs where it is given none."""
    for part in (parts[name] for name in _NEED_WORKERS if name in parts):
        if not count.value:
            raise UnclearError(f"{part.setting} needs workers")
        # A flag is given to one run, which has workers by then.
        if part.words and (count.now or count.words):
            continue
        part.write_at_the_call()
        if (workers := _workers_at_the_call(count)) is None:
            continue
        is_switch = part.value is True
        otherwise = _NEED_WORKERS[part.setting]
        part.text = (
            f"{workers} > 0" if is_switch else f"{part.text} if {workers} > 0 else {otherwise}"
        )


def _workers_at_the_call(count: _Part) -> str | None:
    """The code that gives their number there. None if that will be a constant."""
    if not count.trail.spots:
        raise UnclearError(f"the call at {count.trail.where} does not show its workers")
    spot = count.trail.spots[0]
    is_changed_there = count.serves and count.spot is spot
    if is_changed_there or isinstance(spot.value, ast.Constant) or not (spot.value or spot.mapping):
        return None
    if spot.mapping:
        return f"{spot.file.operand(spot.mapping)}.get({spot.name!r}, 0)"
    assert spot.value is not None
    calls = (names.callee(each) for each in ast.walk(spot.value) if isinstance(each, ast.Call))
    if {"pop", "next", "popleft"} & set(calls):
        raise UnclearError(f"the workers at {count.trail.where} cannot be counted twice")
    return spot.file.operand(spot.value)


def _would_be_refused(part: _Part) -> bool:
    """Whether the call has it, or may have, and so cannot do without workers."""
    spot = next(iter(part.trail.spots), None)
    if part.setting == "persistent_workers" or spot is None:
        option = part.trail.option
        return bool(part.now if spot or not option else option.value)
    is_harmless = isinstance(spot.value, ast.Constant) and spot.value.value == part.value
    return not is_harmless and bool(spot.value or (spot.mapping and part.now))


def _side_effect(part: _Part) -> str | None:
    """What else the change reaches, which no proof has covered."""
    if part.words:
        places = part.trail.read_at
        return f"It is also read at {_listed(places)}." if places else None
    assert part.spot is not None
    return _for_each_call(part.spot.file, part.spot.node)


def _for_each_call(file: SourceFile, node: ast.expr) -> str | None:
    if any(isinstance(each, ast.ListComp | ast.DictComp) for each in file.around(node)):
        return "This is for each loader that the line makes."
    function = names.scope_of(file, node)
    if not isinstance(function, names.Function):
        return None
    name = names.called_as(file, function)
    calls = sorted(names.calls_of(file, name), key=lambda call: call.lineno)
    if len(calls) < 2:
        return None
    return f"This is for each call of {name}: {_listed(list(map(file.where, calls)))}."


def _listed(places: Sequence[str]) -> str:
    short = list(dict.fromkeys(map(os.path.basename, places)))
    return ", ".join(short[:_MOST_PLACES]) + " and more" * (len(short) > _MOST_PLACES)


def _edit(parts: Sequence[_Part]) -> Edit:
    first, spot = parts[0], parts[0].spot
    now = {part.setting: part.now for part in parts}
    note = " ".join(dict.fromkeys(part.note for part in parts if part.note)) or None
    if spot is None:
        code = shlex.join(word for part in parts for word in part.words)
        return Edit(code=code, is_flag=True, where=first.trail.where, now=now, note=note)
    if spot.call:
        function = spot.call.func
        is_a_bases = names.callee(spot.call) == "__init__"
        keywords = ", ".join(f"{part.spot.name}={part.text}" for part in parts if part.spot)
        code = (
            f"{ast.unparse(function) if is_a_bases else names.callee(spot.call)}(..., {keywords})"
        )
    else:
        code = f"{spot.name}{':' if spot.name.startswith(chr(39)) else ' ='} {first.text}"
    return Edit(code=code, where=spot.file.where(spot.node), now=now, note=note)


def _with_their_imports(file: SourceFile, text: str) -> str:
    def renamed(found: re.Match[str]) -> str:
        if not (name := names.imported_as(file, _MODULES[found[0]])):
            raise UnclearError(f"{file.path} does not import {_MODULES[found[0]][0]} as a whole")
        return name

    return re.sub(rf"\b({'|'.join(_MODULES)})(?=\.)", renamed, text)


def _around_a_function(
    file: SourceFile, line: int, rewrite: Rewrite, helper: str
) -> Iterator[Replacement]:
    name, own_name = rewrite.argument.call, helper.removeprefix("def ").partition("(")[0]
    found = [
        node
        for node in ast.walk(file.tree)
        if isinstance(node, ast.FunctionDef) and node.name == name
        if (node.decorator_list[0].lineno if node.decorator_list else node.lineno) == line
    ]
    if len(found) != 1:
        raise UnclearError(f"{name} is not defined at {file.path}:{line}")
    (function,) = found
    top = [function, *file.around(function)][-2]
    assert isinstance(top, ast.stmt)
    if re.search(rf"\b{own_name}\b", ast.unparse(file.tree)):
        raise UnclearError(f"{file.path} has something called {own_name} already")
    # It would wait for the thread that it runs in, or start one at each level.
    if any(
        function in file.around(call)
        for call in names.calls_of(file, name)
        if isinstance(call.func, ast.Name)
    ):
        raise UnclearError(f"{name} calls itself")
    if rewrite.how == "decorator":
        yield file.before(top, helper, blank_lines=2)
        yield file.decorating(function, rewrite.text)
    elif top is function:
        yield file.after(function, f"{helper}\n\n\n{rewrite.text}")
    else:
        raise UnclearError(f"{name} is not defined at the top of {file.path}")
