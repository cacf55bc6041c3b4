"""The definitions that a function depends on, read from the source files and never run.

They are compared as syntax trees, less what cannot change a result: comments, docstrings,
annotations, formatting and printing.
"""

import ast
import copy
import hashlib
import symtable
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

from ch05.files.paths import INSTALLED, PACKAGE

Place = tuple[str, str]  # a module, and a name in it
# These show, store or speed up a result, and do not decide it.
NOT_FOLLOWED = (
    *("ch05.speed", "ch05.files", "ch05.show", "ch05.errors"),
    *(f"ch05.training.{name}" for name in ("autosave", "run", "folders", "samples", "corpus")),
)
Found = tuple[list[ast.stmt], list[Place]]  # a name's statements, and where else to look
# A notebook puts a function here that knows what its cells have defined.
redefinitions: list[Callable[[Place], Found | None]] = []


def is_printing(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return all(map(is_printing, statement.body + statement.orelse))
    if not isinstance(statement, ast.Expr):
        return isinstance(statement, ast.Pass)
    if isinstance(statement.value, ast.Call):
        called = ast.unparse(statement.value.func)
        return called == "print" or called.startswith(("report.", "show_"))
    return isinstance(statement.value, ast.Constant)  # a docstring


def simplified(source: str | bytes) -> ast.Module:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "setting":
            del node.args[1:]  # a flag's help
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, field, None), list) and block:
                kept = [line for line in map(unannotated, block) if not is_printing(line)]
                setattr(node, field, kept or ([ast.Pass()] if field == "body" else []))
    return ast.fix_missing_locations(tree)


def unannotated(statement: ast.stmt) -> ast.stmt:
    if not isinstance(statement, ast.AnnAssign):
        return statement
    return ast.Assign([statement.target], statement.value) if statement.value else ast.Pass()


def outline(node: object) -> object:
    """As `ast.dump`, but the same under every version of Python."""
    if isinstance(node, list):
        return [outline(item) for item in node]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, outline(v)) for name, v in ast.iter_fields(node) if v not in (None, [])]
    return type(node).__name__, fields


@cache
def digest(source: str) -> str:
    return hashlib.sha256(ascii(outline(ast.parse(source))).encode()).hexdigest()[:12]


def file_of(module: str) -> Path | None:
    """Ours, or a learner's own module in the checkout. A library has none."""
    if f"{module}.".startswith(tuple(f"{name}." for name in NOT_FOLLOWED)):
        return None
    stems = [home.joinpath(*module.split(".")) for home in (PACKAGE.parent, PACKAGE)]
    stems = stems if module.startswith("ch05") or not INSTALLED else []
    files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")]
    return next(filter(Path.is_file, files), None)


class Module:
    """A file's top-level statements, by the name that each one binds."""

    def __init__(self, name: str, path: Path) -> None:
        self.path, self.source = path, path.read_bytes()
        self.bindings: dict[str, list[ast.stmt]] = {}
        self.imports: dict[str, Place] = {}
        self.starred: list[str] = []
        tree = simplified(self.source)
        for statement in tree.body:
            for bound in names_bound_by(statement, otherwise=path.name):
                self.bindings.setdefault(bound, []).append(statement)
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                self.imports |= {a.asname or a.name: (a.name, "*") for a in node.names}
            elif isinstance(node, ast.ImportFrom):
                parents = name.split(".")[: -node.level] if node.level else []
                origin = ".".join([*parents, *filter(None, [node.module])])
                self.imports |= {a.asname or a.name: (origin, a.name) for a in node.names}
                self.starred += [origin for alias in node.names if alias.name == "*"]


@cache  # as Python does: a file is read once, so this is the code that is running
def read_module(name: str) -> Module | None:
    path = file_of(name)
    return Module(name, path) if path else None


def names_bound_by(statement: ast.stmt, otherwise: str) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom | ast.Pass):
        return []
    if isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test):
        return []
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    names = [n for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)]
    return [name.id for name in names if isinstance(name.ctx, ast.Store)] or [otherwise]


def global_names(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_referenced() and (symbol.is_global() or symbol.is_imported()):
            yield symbol.get_name()
    for child in table.get_children():
        yield from global_names(child)


def parts_of(name: str, statement: ast.stmt) -> Iterator[tuple[str, str]]:
    """A class goes member by member, so that a message can say `Attention.forward`."""
    if not isinstance(statement, ast.ClassDef):
        yield name, ast.unparse(statement)
        return
    heading = copy.copy(statement)
    heading.body = [ast.Pass()]
    yield name, ast.unparse(heading)
    for member in statement.body:
        for bound in names_bound_by(member, otherwise="body"):
            yield f"{name}.{bound}", ast.unparse(member)


def definitions(roots: Iterable[Place]) -> dict[str, str]:
    """The source of these names, and of every name that they use, however indirectly."""
    found: dict[str, list[str]] = {}
    waiting, seen = list(roots), set()
    while waiting:
        place = waiting.pop()
        if place not in seen:
            seen.add(place)
            (home, _), (statements, further) = place, look_up(place)
            waiting += further
            for statement in statements:
                table = symtable.symtable(ast.unparse(statement), home, "exec")
                waiting += [(home, name) for name in global_names(table)]
                for name, source in parts_of(place[1], statement):
                    if source not in found.setdefault(name, []):
                        found[name].append(source)
    return {name: "\n".join(sorted(sources)) for name, sources in sorted(found.items())}


def look_up(place: Place) -> Found:
    home, name = place
    for redefined in redefinitions:
        if answer := redefined(place):
            return answer
    module = read_module(home)
    if module is None:
        return [], []
    if name == "*":
        return [], [(home, bound) for bound in module.bindings]
    further = [(home, module.path.name)]  # whatever else the file does when it is imported
    if name in module.bindings:
        return module.bindings[name], further
    further += [(origin, name) for origin in module.starred]
    for alias, (origin, original) in module.imports.items():
        if alias.split(".")[0] == name:
            further += [(origin, original), (f"{origin}.{original}", "*")]
            if original not in (name, "*"):
                return ast.parse(f"{name} = {original!r}").body, further
    return [], further
