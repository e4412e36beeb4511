"""Follow the value of a loader's argument back through the user's source.

A trail goes on only while each step is certain: a name that is bound once, a call that was seen on
the stack, an object that was seen to hold a parser's options. Where it stops, the places that it
has passed are still right.
"""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from feedrate.agent.arguments import PARAMETERS, PARSING, Argument, Caller
from feedrate.agent.command_line import Option
from feedrate.agent.settings import SettingValue
from feedrate.diagnosis.handover import names
from feedrate.diagnosis.handover.names import Function, Keys, Scope
from feedrate.diagnosis.handover.source_file import SourceFile, Sources, UnclearError

# They leave a count, a switch or a namespace's members as they are.
_TRANSPARENT = ("int", "bool", "vars")
_REPORTING = ("print", "info", "debug", "warning")
# With these a module can set its constants unseen, as nanoGPT's configurator does.
_DYNAMIC = ("exec", "globals")
_MOST_STEPS = 40


class Spot(NamedTuple):
    """A place at which the value can be given."""

    file: SourceFile
    # The keyword, or what is assigned to.
    name: str
    # The call whose argument it is, or would be.
    call: ast.Call | None
    # What is written there. If nothing is, the `**mapping` that may hold it.
    value: ast.expr | None = None
    mapping: ast.expr | None = None

    @property
    def node(self) -> ast.expr:
        node = self.value or self.call
        assert node is not None
        return node


@dataclass
class Trail:
    # The library's call.
    where: str
    # From that call outwards, for as long as the value feeds nothing else.
    spots: list[Spot] = field(default_factory=list)
    # The place to change. None if the call has no such argument in the source.
    best: Spot | None = None
    option: Option | None = None
    # The other places that read that option.
    read_at: list[str] = field(default_factory=list)


class _Frame(NamedTuple):
    file: SourceFile
    line: int
    scope: Scope
    caller: Caller


def library_call(argument: Argument, sources: Sources) -> tuple[SourceFile, ast.Call]:
    file, line = sources.at(argument.lines[0])
    end = argument.callers.get(argument.lines[0], Caller()).end
    for name in (argument.call, *PARSING):
        if call := names.call_at(file, line, end, name):
            return file, call
    raise UnclearError(f"{argument.lines[0]} does not have just one call of {argument.call}")


def follow(
    argument: Argument, now: SettingValue, sources: Sources, has_defaults: bool = False
) -> Trail:
    """`now` is the value that the loader has, or None if that is not known.

    `has_defaults` is for a source's function that feedrate has called without any argument.
    """
    return _Follower(argument, now, sources, has_defaults).trail()


class _Follower:
    def __init__(
        self, argument: Argument, now: SettingValue, sources: Sources, has_defaults: bool
    ) -> None:
        self._argument, self._now, self._has_defaults = argument, now, has_defaults
        self._file, self._call = library_call(argument, sources)
        self._files = sources.readable(where.rpartition(":")[0] for where in argument.lines)
        self._sources = sources
        self._frames: list[_Frame | None] = []
        for where in argument.lines:
            path, _, line = where.rpartition(":")
            file = next((each for each in self._files if each.path == path), None)
            caller = argument.callers.get(where, Caller())
            self._frames.append(
                _Frame(file, int(line), names.scope_at(file, int(line)), caller) if file else None
            )
        self._trail = Trail(argument.lines[0])
        self._is_shared = False
        self._steps = 0
        # The constant at the trail's end.
        self._literal: ast.Constant | None = None

    def trail(self) -> Trail:
        argument, trail = self._argument, self._trail
        self._refuse_later_change()
        if names.callee(self._call) in PARSING:
            if names.callee(self._call) == PARSING[0]:
                keys = [each.key for each in argument.options]
                self._take(next((k for k in keys if k.endswith(f".{argument.keyword}")), ""))
            return trail
        self._in_call(self._file, self._call, argument.keyword, argument.position, ())
        if not trail.spots:
            raise UnclearError(f"the call at {trail.where} unpacks its arguments")
        literal = self._literal
        if literal and None not in (literal.value, self._now) and literal.value != self._now:
            if literal is trail.spots[0].value:
                raise UnclearError(f"{argument.keyword} is not what {trail.where} gives it")
            del trail.spots[1:]
        # A constant is changed where it stands. Anything computed is left to its other readers.
        is_constant = literal is not None and trail.spots[-1].value is literal
        trail.best = next(each for each in reversed(trail.spots) if is_constant or each.call)
        return trail

    def _refuse_later_change(self) -> None:
        """As by `loader.num_workers = 4`, which would undo the fix."""
        statement, keyword = self._file.parents[self._call], self._argument.keyword
        targets = statement.targets if isinstance(statement, ast.Assign) else []
        made = {ast.unparse(n) for each in targets for n in getattr(each, "elts", [each])}
        for node in ast.walk(self._file.tree):
            match node:
                case ast.Attribute(value=owner, attr=name, ctx=ast.Store()) if name == keyword:
                    if ast.unparse(owner) in made:
                        raise UnclearError(f"{self._file.where(node)} sets {keyword} again")

    def _pass(self, spot: Spot, keys: Keys) -> None:
        """With `keys`, what is written there only holds the value."""
        if not (keys or self._is_shared):
            self._trail.spots.append(spot)

    # Calls

    def _in_call(
        self, file: SourceFile, call: ast.Call, keyword: str, position: int | None, keys: Keys
    ) -> None:
        if position is not None and _names_self(call):
            position += 1
        given = next((each.value for each in call.keywords if each.arg == keyword), None)
        if given is None and position is not None:
            if any(isinstance(each, ast.Starred) for each in call.args[: position + 1]):
                if not self._stops_short(file, call, position):
                    return
            elif position < len(call.args):
                given = call.args[position]
        if given:
            self._pass(Spot(file, keyword, call, given), keys)
            self._in_value(file, given, keys)
            return
        mappings = [each.value for each in call.keywords if each.arg is None]
        mappings = [each for each in mappings if not self._lacks(file, each, keyword)]
        if len(mappings) <= 1:
            self._pass(Spot(file, keyword, call, mapping=next(iter(mappings), None)), keys)
        if len(mappings) == 1:
            self._in_value(file, mappings[0], (keyword, *keys))

    def _stops_short(self, file: SourceFile, call: ast.Call, position: int) -> bool:
        """Whether the call only hands on its function's `*args`, and those are too few."""
        function, last = names.scope_of(file, call), call.args[-1]
        if not (isinstance(function, Function) and function.args.vararg):
            return False
        found = self._call_of(file, function)
        if not found or ast.unparse(last) != f"*{function.args.vararg.arg}":
            return False
        if any(isinstance(each, ast.Starred) for each in [*found[1].args, *call.args[:-1]]):
            return False
        rest = max(len(found[1].args) - len(_positional(file, function)), 0)
        return len(call.args) - 1 + rest <= position

    def _lacks(self, file: SourceFile, mapping: ast.expr, keyword: str) -> bool:
        """Whether it is certain that `**mapping` has no such key."""
        if isinstance(mapping, ast.IfExp):
            return all(self._lacks(file, each, keyword) for each in (mapping.body, mapping.orelse))
        if isinstance(mapping, ast.Name):
            scope, bound = names.bindings(file, mapping.id, names.scope_of(file, mapping))
            holders = (file.parents[each] for each in names.uses(file, mapping.id, scope))
            if not all(isinstance(each, ast.keyword) and not each.arg for each in holders):
                return False
            if isinstance(scope, Function) and bound == [scope.args.kwarg]:
                return keyword in (each.arg for each in [*scope.args.args, *scope.args.kwonlyargs])
            entries = [_entries(names.assigned(file, each)) for each in bound]
        else:
            entries = [_entries(mapping)]
        return bool(entries) and all(each is not None and keyword not in each for each in entries)

    def _call_of(self, file: SourceFile, function: Function) -> tuple[SourceFile, ast.Call] | None:
        """The call that ran it: seen on the stack, or the only one that makes its class."""
        name, is_constructor = names.called_as(file, function), function.name == "__init__"
        for frame, outer in zip(self._frames, [*self._frames[1:], None], strict=True):
            if frame and frame.scope is function:
                if not frame.caller.is_direct:
                    return None
                call = outer and names.call_at(outer.file, outer.line, outer.caller.end, name)
                is_its = call and (is_constructor or names.callee(call) != "__init__")
                return (outer.file, call) if outer and call and is_its else None
        calls = [(each, call) for each in self._files for call in names.calls_of(each, name)]
        if not is_constructor or function.decorator_list or len(calls) != 1:
            return None
        # One in a function that is not running may never have been made.
        return calls[0] if self._frame_in(names.scope_of(*calls[0])) else None

    def _frame_in(self, scope: Scope) -> _Frame | None:
        return next((each for each in self._frames if each and each.scope is scope), None)

    # Values. `keys` are the members that are still to be taken of what is followed.

    def _in_value(self, file: SourceFile, node: ast.expr, keys: Keys) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            return
        root, own = names.chain(node)
        keys = (*own, *keys)
        match root:
            case ast.Constant() if not keys:
                self._literal = root
            case ast.Call(func=ast.Name(id=name), args=[inner], keywords=[]) if (
                name in _TRANSPARENT
            ):
                self._in_value(file, inner, keys)
            case ast.Name() if not self._is_an_option(file, node, root, keys):
                self._in_name(file, root, keys)
            case _ if keys and (entry := (_entries(root) or {}).get(keys[0])):
                self._pass(Spot(file, repr(keys[0]), None, entry), keys[1:])
                self._in_value(file, entry, keys[1:])

    def _in_name(self, file: SourceFile, use: ast.Name, keys: Keys) -> None:
        scope, bound = names.bindings(file, use.id, names.scope_of(file, use))
        is_dynamic = scope is file.tree and any(
            next(names.calls_of(file, name), None) for name in _DYNAMIC
        )
        if len(bound) != 1 or is_dynamic:
            return
        (binder,) = bound
        if use.id == "self" and keys and isinstance(scope, Function):
            self._in_attribute(file, scope, use, keys)
            return
        if keys and names.is_changed(self._files, use.id, keys[0]):
            return
        self._note_others(file, [n for n in names.uses(file, use.id, scope) if n is not use], keys)
        if isinstance(binder, ast.arg) and isinstance(scope, Function):
            self._in_parameter(file, scope, binder, keys)
        elif isinstance(binder, ast.ClassDef) and keys:
            self._in_class_body(file, binder, keys)
        elif isinstance(binder, ast.Name) and (value := names.assigned(file, binder)):
            self._pass(Spot(file, use.id, None, value), keys)
            self._in_value(file, value, keys)

    def _in_parameter(
        self, file: SourceFile, function: Function, parameter: ast.arg, keys: Keys
    ) -> None:
        frame, name = self._frame_in(function), parameter.arg
        if frame and PARAMETERS in frame.caller.holders:
            self._take(".".join([frame.caller.holders[PARAMETERS], name, *keys]))
            return
        if parameter is function.args.kwarg and keys:
            name, keys = keys[0], keys[1:]
        positional = [each.arg for each in _positional(file, function)]
        if found := self._call_of(file, function):
            self._in_call(
                *found, name, positional.index(name) if name in positional else None, keys
            )
            return
        target = names.called_as(file, function)
        options = [each for each in self._argument.options if each.target == target]
        options = [each for each in options if each.key.endswith(f".{name}")]
        if any(next(names.calls_of(each, target), None) for each in self._files):
            return
        is_the_source = self._has_defaults and frame and frame is self._frames[-1]
        if len(options) == 1 and not keys and self._instantiates_plainly(name):
            self._take(options[0].key)
        elif is_the_source and (default := _default(function, parameter)):
            self._pass(Spot(file, name, None, default), keys)
            self._in_value(file, default, keys)

    def _instantiates_plainly(self, name: str) -> bool:
        """Whether Hydra makes objects here, and the script overrides no argument of this name."""
        calls = [call for file in self._files for call in names.calls_of(file, "instantiate")]
        return bool(calls) and all(
            each.arg not in (name, None) for c in calls for each in c.keywords
        )

    def _in_attribute(self, file: SourceFile, method: Function, use: ast.Name, keys: Keys) -> None:
        owner, frame = file.parents[method], self._frame_in(method)
        # A subclass may set it too.
        if not isinstance(owner, ast.ClassDef) or (
            frame and frame.caller.owner not in ("", owner.name)
        ):
            return
        functions = (each for each in owner.body if isinstance(each, Function))
        constructor = next((each for each in functions if each.name == "__init__"), None)
        is_saved = keys[0] == "hparams" and len(keys) > 1
        key, rest = (keys[1], keys[2:]) if is_saved else (keys[0], keys[1:])
        members = [
            (each, node)
            for each in self._files
            for node in ast.walk(each.tree)
            if isinstance(node, ast.Attribute | ast.Subscript)
            and names.member(node) is not None
            and names.chain(node)[1][-1] == key
            and _may_be_of(each, node, owner)
        ]
        stores = [node for _, node in members if not isinstance(node.ctx, ast.Load)]
        for each, node in members:
            if node not in stores and names.chain(node)[0] is not use:
                self._note_others(each, [node], rest)
        if not constructor:
            return
        if is_saved and not stores and _saves_all(constructor):
            parameters = [*constructor.args.args, *constructor.args.kwonlyargs]
            for parameter in (each for each in parameters if each.arg == key):
                if names.bindings(file, key, constructor)[1] == [parameter]:
                    self._note_others(file, names.uses(file, key, constructor), rest)
                    self._in_parameter(file, constructor, parameter, rest)
        elif not is_saved and len(stores) == 1 and constructor in file.around(stores[0]):
            is_changed = rest and names.is_changed(self._files, key, rest[0])
            if not is_changed and (value := names.assigned(file, stores[0])):
                self._pass(Spot(file, f"self.{key}", None, value), rest)
                self._in_value(file, value, rest)

    def _in_class_body(self, file: SourceFile, owner: ast.ClassDef, keys: Keys) -> None:
        """As for `class CFG: workers = 2`. Its methods may read the value as `self.workers`."""
        targets = [
            node for node in ast.walk(owner) if isinstance(node, ast.Name) and node.id == keys[0]
        ]
        is_plain = not any(isinstance(each, Function) for each in owner.body)
        if is_plain and len(targets) == 1 and (value := names.assigned(file, targets[0])):
            self._pass(Spot(file, keys[0], None, value), keys[1:])
            self._in_value(file, value, keys[1:])

    def _note_others(self, file: SourceFile, others: Iterable[ast.expr], keys: Keys) -> None:
        """Once the value feeds something else, a change further out would change that too."""
        for node in others:
            taken = names.access(file, node)
            is_of_another_key = keys and taken and taken[1] != keys[0]
            self._is_shared |= not (is_of_another_key or self._is_harmless(file, node))

    def _is_harmless(self, file: SourceFile, node: ast.expr) -> bool:
        """It is only reported, or is in the same call, as in `persistent_workers=workers > 0`."""
        return any(
            each is self._call or (isinstance(each, ast.Call) and names.callee(each) in _REPORTING)
            for each in file.around(node)
        )

    # Options

    def _is_an_option(self, file: SourceFile, node: ast.expr, root: ast.Name, keys: Keys) -> bool:
        """Whether it is held by a parser's object, where the trail ends in any case."""
        scope, _ = names.bindings(file, root.id, names.scope_of(file, root))
        seeing = (
            frame.caller.holders
            for frame in self._frames
            if frame
            and frame.file is file
            and names.bindings(file, root.id, frame.scope)[0] is scope
        )
        holders, name = next(seeing, {}), root.id
        if name == "self" and keys:
            name, keys = f"self.{keys[0]}", keys[1:]
        if not (keys and name in holders):
            return False
        self._take(".".join([holders[name], *keys]))
        if self._trail.option:
            self._trail.read_at = [
                each.where(other)
                for each in self._files
                for other in ast.walk(each.tree)
                if type(other) is type(node) and isinstance(other, ast.expr) and other is not node
                if names.chain(other)[1][-1:] == keys[-1:] == names.chain(node)[1][-1:]
                if ast.dump(other) == ast.dump(node) and not self._is_harmless(each, other)
            ]
        return True

    def _is_set_again(self, key: str) -> bool:
        """As by `args.workers //= gpus`, which leaves a 0 as it is. It may be under any name."""
        parser, *_, own = key.split(".")
        holders = {
            name.removeprefix("self.")
            for caller in self._argument.callers.values()
            for name, held in caller.holders.items()
            if held.partition(".")[0] == parser
        }
        if holders == {PARAMETERS}:  # each of which has been seen to be bound only once
            return False
        files = [*self._files, *self._sources.readable(self._argument.modules, own)]
        files = list(dict.fromkeys(files))
        return any(names.is_changed(files, name, own) for name in holders) or any(
            names.sets_member(file, own, holders) for file in files
        )

    def _take(self, key: str) -> None:
        """Several may share a key, as `--pin` and `--no-pin` do."""
        found = [each for each in self._argument.options if each.key == key]
        is_the_value = found and (self._now is None or found[0].value in (self._now, None))
        if is_the_value and not self._is_set_again(key):
            words: dict[str, Any] = {
                name: next(filter(None, (getattr(each, name) for each in found)), ())
                for name in ("counted", "on", "off", "choices")
            }
            self._trail.option = found[0]._replace(**words)


def _entries(node: ast.expr | None) -> dict[str, ast.expr] | None:
    """Of a dictionary whose keys can all be read."""
    if isinstance(node, ast.Dict) and all(isinstance(key, ast.Constant) for key in node.keys):
        return {
            str(getattr(k, "value", "")): v for k, v in zip(node.keys, node.values, strict=True)
        }
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
        entries = {each.arg or "": each.value for each in node.keywords}
        return None if "" in entries else entries
    return None


def _positional(file: SourceFile, function: Function) -> list[ast.arg]:
    """As its caller counts them."""
    is_static = any(ast.unparse(each) == "staticmethod" for each in function.decorator_list)
    is_bound = isinstance(file.parents[function], ast.ClassDef) and not is_static
    return [*function.args.posonlyargs, *function.args.args][is_bound:]


def _names_self(call: ast.Call) -> bool:
    """As `DataLoader.__init__(self, ...)` does."""
    owner = getattr(call.func, "value", None)
    return names.callee(call) == "__init__" and not isinstance(owner, ast.Call)


def _default(function: Function, parameter: ast.arg) -> ast.expr | None:
    given = function.args
    pairs = zip(reversed([*given.posonlyargs, *given.args]), reversed(given.defaults), strict=False)
    return dict([*pairs, *zip(given.kwonlyargs, given.kw_defaults, strict=True)]).get(parameter)


def _may_be_of(file: SourceFile, node: ast.expr, owner: ast.ClassDef) -> bool:
    """Another class's `self` is not this one's. Nor is an object that is only read, as `args`."""
    if ast.unparse(names.chain(node)[0]) == "self":
        return owner in file.around(node)
    return not isinstance(getattr(node, "ctx", None), ast.Load)


def _saves_all(constructor: Function) -> bool:
    """As Lightning's `save_hyperparameters()` does, unless it is told which."""
    calls = (node for node in ast.walk(constructor) if isinstance(node, ast.Call))
    return any(names.callee(call) == "save_hyperparameters" and not call.args for call in calls)
