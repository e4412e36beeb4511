"""Tell, without running a file, which of its top-level statements train, and leave them out.

A script with no `if __name__ == "__main__"` trains whenever it is loaded, and saves over its
checkpoints. A file in which nothing trains is not changed at all.
"""

from __future__ import annotations

import ast
import builtins
import dis
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from types import CodeType

# In a loop, these update a model.
_UPDATE = re.compile(r"(^|\.)(backward|apply_gradients|apply_updates|train_on_batch|train_step)$")
# These hold the loop themselves. `scaler.fit` and `model.train` do not.
_TRAINER = re.compile(
    r"(?i)(^|\.)(main|train_(one_epoch|epoch|loop|model)|run_training|training_loop|fit_one_cycle)$"
    r"|^(train|fit)$|(trainer|learn(er)?)[\w()]*\.(fit|train|run|fine_tune)$"
)
# A `fit` with one of these is a network's.
_FIT_OPTION = re.compile(r"epoch|callbacks|validation_|batch_size")
# These call the function that they are given, as `app.run(main)` does.
_LAUNCHER = re.compile(r"(^|\.)(run|Fire|spawn|\w*launch\w*)$")
_FIRST_FEW = re.compile(r"\.take\(\d\)|islice\(.*, \d\)")
_WRITER = re.compile(
    r"(^|\.)(save\w*|dump|to_csv|write_text|write_bytes|rmtree|unlink|SummaryWriter|FileHandler)$"
    r"|^(os\.(remove|rename|replace|system)|shutil\.\w+|(wandb|mlflow)\.\w+|logging\.basicConfig)$"
)
_WRITING_MODE = re.compile(r"[wax][bt+]*")
_GUARD = re.compile(r"(?<![\w.])__name__\b|\b(parent|current)_process\b")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_LOOPS = (ast.For, ast.While)


def without_training(tree: ast.Module, wanted: Collection[str]) -> tuple[ast.Module, int | None]:
    """What can be run to get the `wanted` names, and the line where the training begins.

    That is all that comes before the training, less what only opens logs or saves files, and from
    after it the definitions and whatever else those names need.
    """
    file = _File(tree)
    statements = [_Statement(node, file) for node in tree.body]
    training = [each for each in statements if each.trains or _uses_up(each, statements, wanted)]
    if not training:
        return tree, None
    first = statements.index(training[0])
    before = statements[:first]
    # The source is as it was when it fed a model. A mere pass over it may have been a look, with
    # the rest of the pipeline still to be built.
    fed = next((n for n, each in enumerate(statements) if each.trains), len(statements))
    known = {name for each in statements[:fed] for name in each.binds}
    after = [each for each in statements[first:] if each not in training]
    makes = {each: each.changes for each in statements[:fed]}
    makes |= {each: each.changes - known for each in statements[fed:]}
    needed = _needed({each: makes[each] for each in before + after}, wanted)
    kept = [each for each in before if makes[each] & needed or not each.writes]
    kept += [
        each
        for each in after
        if makes[each] & needed or (makes[each] and isinstance(each.node, _DEFINITIONS))
    ]
    # What uses a name that is now missing cannot run either, and a half-built source is not one.
    while True:
        missing = {name for each in statements for name in each.binds} - set(vars(builtins))
        missing -= {name for each in kept for name in each.binds}
        broken = [each for each in kept if each.reads & missing]
        if not broken:
            return ast.Module([each.node for each in kept], []), training[0].node.lineno
        unfinished = needed & {name for each in broken if each in after for name in makes[each]}
        kept = [each for each in kept if each not in broken and not each.binds & unfinished]


def is_guarded(tree: ast.Module, line: int) -> bool:
    """Whether a worker that runs the file again passes over this line."""
    return any(
        _is_guard(node) and node.lineno <= line <= (node.end_lineno or node.lineno)
        for node in ast.walk(tree)
        if isinstance(node, ast.If)
    )


class _File:
    def __init__(self, tree: ast.Module) -> None:
        # The functions that a call of each name may run.
        self.functions: dict[str, list[ast.FunctionDef | ast.AsyncFunctionDef]] = {}
        self.modules: set[str] = set()
        for node in ast.walk(tree):
            if isinstance(node, _FUNCTIONS) and node.name != "__init__":
                self.functions.setdefault(node.name, []).append(node)
            elif isinstance(node, ast.ClassDef):
                for method in node.body:
                    if isinstance(method, _FUNCTIONS) and method.name == "__init__":
                        self.functions.setdefault(node.name, []).append(method)
            elif isinstance(node, ast.Import):
                self.modules |= {(each.asname or each.name).split(".")[0] for each in node.names}

    def called_by(self, node: ast.AST) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
        names = [_callee(node).rpartition(".")[2]]
        if isinstance(node, ast.Call) and _LAUNCHER.search(_callee(node)):
            names += map(_dotted, node.args)
        return [function for name in names for function in self.functions.get(name, ())]


@dataclass(eq=False)
class _Statement:
    node: ast.stmt
    file: _File

    @cached_property
    def reached(self) -> list[ast.AST]:
        """What running it runs, through the file's own functions and methods."""
        found, followed = list(_run_by(self.node)), set[ast.AST]()
        for node in found:
            for function in self.file.called_by(node):
                if function not in followed:
                    followed.add(function)
                    found += [each for body in function.body for each in _run_by(body)]
        return found

    @cached_property
    def trains(self) -> bool:
        loops = [node for node in self.reached if isinstance(node, _LOOPS)]
        calls = [node for node in self.reached if isinstance(node, ast.Call)]
        updates = any(_UPDATE.search(_callee(call)) for call in calls)
        return (
            bool(loops and updates)
            or (any(map(_is_over_epochs, loops)) and self.writes)
            or any(self._is_a_trainer(call) for call in calls)
        )

    @cached_property
    def writes(self) -> bool:
        return any(_WRITER.search(_callee(node)) or _opens_to_write(node) for node in self.reached)

    @cached_property
    def binds(self) -> set[str]:
        """In a definition, a `global` name is bound only once the function is called."""
        return {name for op, name in _names(self._code) if op == "STORE_NAME"} | {
            name for node in self.reached if isinstance(node, ast.Global) for name in node.names
        }

    @cached_property
    def changes(self) -> set[str]:
        """With `data`, for `data.mean = ...` and `data.append(...)`, but not `data.save(...)`."""
        changed = () if self.writes else map(_changed_by, _run_by(self.node))
        return self.binds | ({name for name in changed if name} - self.file.modules)

    @cached_property
    def reads(self) -> set[str]:
        """Not a name that it binds first, as `f` in `with open(path) as f`."""
        first_uses = {name: op for op, name in reversed(list(_names(self._code)))}
        own = {name for name, op in first_uses.items() if op == "STORE_NAME"}
        return {name for op, name in _all_names(self._code) if op.startswith("LOAD")} - own

    @cached_property
    def _code(self) -> CodeType:
        node = self.node
        if isinstance(node, ast.If) and _is_guard(node):
            node = ast.copy_location(ast.If(node.test, [*node.orelse, _pass(node)], []), node)
        return compile(ast.Module([node], []), "", "exec", dont_inherit=True)

    def _is_a_trainer(self, call: ast.Call) -> bool:
        """One of the file's own functions is judged by what it does, and not by its name."""
        name = _callee(call)
        if _is_a_fit(call) and any(_FIT_OPTION.search(each.arg or "") for each in call.keywords):
            return True
        return name not in self.file.functions and _TRAINER.search(name) is not None


def _uses_up(statement: _Statement, statements: list[_Statement], wanted: Collection[str]) -> bool:
    """Whether it loops over the source or fits a model to it, and not so as to set it up."""
    fits = any(map(_is_a_fit, statement.reached))
    if not (fits or any(isinstance(node, _LOOPS) for node in statement.reached)):
        return False
    if isinstance(statement.node, ast.Assign) and not (fits or statement.writes):
        return False
    position = statements.index(statement)
    earlier = statements[:position]
    made = set(wanted) & {name for each in earlier for name in each.binds}
    for each in earlier:
        if each.reads & made and not isinstance(each.node, _DEFINITIONS):
            made |= each.binds
    for node in statement.reached:
        if isinstance(node, ast.Assign) and _mentions(node.value, made):
            made.update(map(_dotted, node.targets))
        if isinstance(node, ast.Call) and _mentions(node, made):
            made.update(each.arg for f in statement.file.called_by(node) for each in f.args.args)
    if not any(_consumes(node, made) for node in statement.reached):
        return False
    # What a pass for statistics finds goes back into the source.
    loops = [node for node in _run_by(statement.node) if isinstance(node, _LOOPS)]
    targets = [
        each for loop in loops if isinstance(loop, ast.For) for each in ast.walk(loop.target)
    ]
    found = statement.changes - set(map(_dotted, targets))
    for each in statements[position + 1 :]:
        if each.reads & found:
            found |= each.changes
    needed = _needed({each: each.changes for each in earlier}, wanted)
    is_set_up = found & needed and not any(map(_is_over_epochs, loops))
    return statement.writes or not is_set_up


def _consumes(node: ast.AST, names: set[str]) -> bool:
    """A loop that always breaks, or that takes the first few items, is a look at the data."""
    if not isinstance(node, _LOOPS):
        return _is_a_fit(node) and _mentions(node, names)
    if any(isinstance(each, ast.Break) for each in node.body):
        return False
    if isinstance(node, ast.For) and _mentions(node.iter, names):
        return not _FIRST_FEW.search(ast.unparse(node.iter))
    return any(
        _callee(each) in names or (_callee(each) == "next" and _mentions(each, names))
        for each in _run_by(node)
    )


def _mentions(node: ast.AST, names: set[str]) -> bool:
    return any(isinstance(each, ast.Name) and each.id in names for each in ast.walk(node))


def _needed(makes: dict[_Statement, set[str]], wanted: Collection[str]) -> set[str]:
    needed = set(wanted)
    while more := {n for each in makes if makes[each] & needed for n in each.reads} - needed:
        needed |= more
    return needed


def _run_by(node: ast.AST) -> Iterator[ast.AST]:
    """It and all inside it, but for the bodies of functions and of a `__main__` block."""
    if not isinstance(node, (*_FUNCTIONS, ast.Lambda)):
        yield node
        guarded = isinstance(node, ast.If) and _is_guard(node)
        for child in node.orelse if guarded else ast.iter_child_nodes(node):  # type: ignore[attr-defined]
            yield from _run_by(child)


def _is_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and _GUARD.search(ast.unparse(node.test)) is not None


def _callee(node: ast.AST) -> str:
    """As `trainer.fit`, or `Trainer().fit`. Empty if the node is no call."""
    return _dotted(node.func) if isinstance(node, ast.Call) else ""


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    if isinstance(node, ast.Call):
        return f"{_dotted(node.func)}()"
    return node.id if isinstance(node, ast.Name) else "?"


def _is_a_fit(node: ast.AST) -> bool:
    return _callee(node).endswith(".fit")


def _is_over_epochs(loop: ast.For | ast.While) -> bool:
    head = [loop.target, loop.iter] if isinstance(loop, ast.For) else [loop.test]
    return any("epoch" in ast.unparse(each).lower() for each in head)


def _opens_to_write(node: ast.AST) -> bool:
    if not (isinstance(node, ast.Call) and _callee(node).endswith(("open", "File"))):
        return False
    values = (*node.args, *(each.value for each in node.keywords))
    return any(
        isinstance(each, ast.Constant) and _WRITING_MODE.fullmatch(str(each.value))
        for each in values
    )


def _changed_by(node: ast.AST) -> str | None:
    """The name whose object it assigns into, or calls a method of for the effect."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        node = node.value.func
    elif not isinstance(getattr(node, "ctx", None), ast.Store):
        return None
    root = node
    while isinstance(root, (ast.Attribute, ast.Subscript)):
        root = root.value
    return root.id if isinstance(root, ast.Name) and root is not node else None


def _pass(like: ast.stmt) -> ast.stmt:
    return ast.copy_location(ast.Pass(), like)


def _names(code: CodeType) -> Iterator[tuple[str, str]]:
    for each in dis.get_instructions(code):
        if each.opname.endswith(("_NAME", "_GLOBAL")) and not each.opname.startswith("IMPORT"):
            yield each.opname, each.argval


def _all_names(code: CodeType) -> Iterator[tuple[str, str]]:
    yield from _names(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _all_names(inner)
