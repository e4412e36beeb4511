"""What a file's names refer to: scopes, bindings, uses, and the call that a line stands for."""

import ast
import functools
from collections.abc import Container, Iterator, Sequence
from typing import TypeAlias

from feedrate.diagnosis.handover.source_file import SourceFile

Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef
Scope: TypeAlias = Function | ast.Lambda | ast.Module
Keys: TypeAlias = tuple[str, ...]

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
# They change a mapping or a namespace without naming what they change as a target.
_CHANGERS = ("update", "pop", "setdefault", "clear", "merge_with", "setattr", "merge_with_dotlist")


def scope_of(file: SourceFile, node: ast.AST) -> Scope:
    """In which it is evaluated. For a default or a decorator, that is outside its function."""
    for outer in file.around(node):
        if isinstance(outer, _FUNCTIONS):
            body = outer.body if isinstance(outer.body, list) else [outer.body]
            if node in body:
                return outer
        node = outer
    return file.tree


def scope_at(file: SourceFile, line: int) -> Scope:
    holding = [
        node
        for node in ast.walk(file.tree)
        if isinstance(node, Function) and node.body[0].lineno <= line <= (node.end_lineno or 0)
    ]
    return holding[-1] if holding else file.tree


def bindings(file: SourceFile, name: str, scope: Scope) -> tuple[Scope, list[ast.AST]]:
    """The scope that a name belongs to, when it is used in this one, and all that binds it."""
    binders = _binders(file, name)
    while True:
        own = [node for node in binders if _bound_in(file, node) is scope]
        is_declared = any(isinstance(node, ast.Global | ast.Nonlocal) for node in own)
        if isinstance(scope, ast.Module) or (own and not is_declared):
            declared = [node for node in binders if isinstance(node, ast.Global | ast.Nonlocal)]
            # A function that declares it may bind it too.
            others = {_bound_in(file, node) for node in declared} - {scope}
            stores = [n for n in binders if _bound_in(file, n) in others and n not in declared]
            return scope, [node for node in own if node not in declared] + stores
        scope = scope_of(file, scope)


@functools.lru_cache(maxsize=16)
def _binders(file: SourceFile, name: str) -> list[ast.AST]:
    """Asked for each use of the name."""
    return [node for node in ast.walk(file.tree) if _binds(node, name)]


def _binds(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Name):
        return node.id == name and not isinstance(node.ctx, ast.Load)
    if isinstance(node, ast.Global | ast.Nonlocal):
        return name in node.names
    if isinstance(node, ast.alias):
        return (node.asname or node.name).partition(".")[0] == name
    if isinstance(node, ast.arg):
        return node.arg == name
    return getattr(node, "name", None) == name


def _bound_in(file: SourceFile, node: ast.AST) -> ast.AST:
    if isinstance(node, ast.arg):
        return file.parents[file.parents[node]]
    # A class's body is no scope that its methods see.
    holder = next(n for n in file.around(node) if isinstance(n, Scope | ast.ClassDef))
    return holder if isinstance(holder, ast.ClassDef) else scope_of(file, node)


def uses(file: SourceFile, name: str, scope: Scope) -> list[ast.Name]:
    """Of a name that belongs to this scope."""
    named = [
        node
        for node in ast.walk(scope)
        if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)
    ]
    return [node for node in named if bindings(file, name, scope_of(file, node))[0] is scope]


def assigned(file: SourceFile, target: ast.AST) -> ast.expr | None:
    """The value of `target = value`, if that is all that the statement does."""
    statement = file.parents[target]
    if isinstance(statement, ast.Assign) and statement.targets == [target]:
        return statement.value
    return statement.value if isinstance(statement, ast.AnnAssign) else None


def member(node: ast.AST) -> tuple[ast.expr, str] | None:
    """The object and the key of `a.key`, `a["key"]`, `a.get("key")` and `getattr(a, "key")`."""
    match node:
        case ast.Attribute(value=owner, attr=key):
            return owner, key
        case ast.Subscript(value=owner, slice=ast.Constant(value=str(key))):
            return owner, key
        case ast.Call(
            func=ast.Attribute(value=owner, attr="get"), args=[ast.Constant(value=str(key)), *_]
        ):
            return owner, key
        case ast.Call(func=ast.Name(id="getattr"), args=[owner, ast.Constant(value=str(key)), *_]):
            return owner, key
    return None


def chain(node: ast.expr) -> tuple[ast.expr, Keys]:
    """`cfg.data["workers"]` is `cfg`, with the keys `data` and `workers`."""
    keys: Keys = ()
    while found := member(node):
        node, keys = found[0], (found[1], *keys)
    return node, keys


def access(file: SourceFile, node: ast.expr) -> tuple[ast.expr, str] | None:
    """The expression that takes a member of this one, and the key."""
    outer = file.parents[node]
    for each in (file.parents.get(outer), outer):
        if isinstance(each, ast.expr) and (found := member(each)) and found[0] is node:
            return each, found[1]
    return None


def is_changed(files: Sequence[SourceFile], holder: str, key: str) -> bool:
    """Whether any code sets this member of what is called `holder`, or may."""

    def mentions(node: ast.AST) -> bool:
        return any(holder in (getattr(n, "id", ""), getattr(n, "attr", "")) for n in ast.walk(node))

    def changes(node: ast.AST) -> bool:
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            found = member(node)
            return mentions(node.value) and (found is None or found[1] == key)
        if not (isinstance(node, ast.Call) and callee(node) in _CHANGERS):
            return False
        is_of_first = callee(node) == "setattr" or ast.unparse(node.func) == "OmegaConf.update"
        return mentions(node.args[0] if is_of_first and node.args else node.func)

    return any(changes(node) for file in files for node in ast.walk(file.tree))


def sets_member(file: SourceFile, key: str, holders: Container[str]) -> bool:
    """Of any object but `self`, and to anything but the same member of one of the `holders`."""
    for node in ast.walk(file.tree):
        found = isinstance(getattr(node, "ctx", None), ast.Store) and member(node)
        if not found or found[1] != key or ast.unparse(found[0]) == "self":
            continue
        root, keys = chain(assigned(file, node) or ast.Constant(None))
        if not (keys[-1:] == (key,) and getattr(root, "id", "") in holders):
            return True
    return False


def callee(call: ast.Call) -> str:
    """Its last name."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def called_as(file: SourceFile, function: Function) -> str:
    owner = file.parents[function]
    is_constructor = function.name == "__init__" and isinstance(owner, ast.ClassDef)
    return getattr(owner if is_constructor else function, "name", "")


def calls_of(file: SourceFile, name: str) -> Iterator[ast.Call]:
    """Also under the names that it is imported as."""
    nodes = list(ast.walk(file.tree))
    names = {name} | {n.asname for n in nodes if isinstance(n, ast.alias) and n.name == name}
    return (node for node in nodes if isinstance(node, ast.Call) and callee(node) in names)


def call_at(file: SourceFile, line: int, end: tuple[int, ...], name: str) -> ast.Call | None:
    """The one call of that name, or of a base's `__init__`, that Python has at this line."""
    found = [
        call
        for call in {*calls_of(file, name), *calls_of(file, "__init__")}
        if call.lineno <= line <= (call.end_lineno or 0)
        and (end == (call.end_lineno, call.end_col_offset) or not end)
    ]
    found = [call for call in found if line <= (call.func.end_lineno or 0)] or found
    return found[0] if len(found) == 1 else None


def imported_as(file: SourceFile, modules: Sequence[str]) -> str | None:
    """The name under which the whole file knows one of these."""
    for node in ast.walk(file.tree):
        if isinstance(node, ast.Import) and scope_of(file, node) is file.tree:
            for each in (each for each in node.names if each.name in modules):
                return each.asname or each.name
    return None
