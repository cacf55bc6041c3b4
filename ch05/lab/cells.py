"""Making what a notebook's cells define the code that runs, and that a run knows itself by."""

import ast
import hashlib
import inspect
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

from ch05.errors import require
from ch05.training.definitions import Found, Place, read_module, redefinitions, simplified

import numpy as np
from torch import Tensor

CELLS = "__main__"
# A cell that defines one of these names replaces it throughout ch05.
REPLACEABLE = {
    "ch05.gpt": "GPTConfig Attention FeedForward Block GPT initialize batch_loss generate",
    "ch05.sampling": "apply_temperature keep_top_k keep_top_p Decoding",
    "ch05.loader": "make_windows make_loader",
    "ch05.03_train": "new_model make_optimizer training_steps train",
}
HOMES = {name: home for home, names in REPLACEABLE.items() for name in names.split()}
ORIGINALS = {name: getattr(import_module(home), name) for name, home in HOMES.items()}


def is_from_a_cell(value: object) -> bool:
    return isinstance(value, FunctionType | type) and value.__module__ == CELLS


class Cells:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.files = [module for home in REPLACEABLE if (module := read_module(home))]
        redefinitions[:] = [self.look_up]

    def install(self, *details: object) -> None:
        modules = [module for name, module in sys.modules.items() if name.startswith("ch05.")]
        for name, home in HOMES.items():
            old, new = getattr(sys.modules[home], name), self.namespace.get(name, ORIGINALS[name])
            if new is not old:
                new = new if callable(new) else ORIGINALS[name]  # such as a list named `train`
                for module in modules:
                    if vars(module).get(name) is old:
                        setattr(module, name, new)

    def require_files_unchanged(self) -> None:
        for file in self.files:
            require(
                file.path.read_bytes() == file.source,
                f"{file.path.name} has changed since this kernel read it. Restart the kernel",
            )

    def look_up(self, place: Place) -> Found | None:
        home, name = place
        if HOMES.get(name) == home and getattr(sys.modules[home], name) is not ORIGINALS[name]:
            return [], [(CELLS, name), (home, f"{home.split('.')[1]}.py")]
        if home != CELLS or name not in self.namespace:
            return None
        value = self.namespace[name]
        if not is_from_a_cell(value) and (name not in HOMES or value is ORIGINALS[name]):
            for ours in REPLACEABLE:
                if name in vars(sys.modules[ours]) and vars(sys.modules[ours])[name] is value:
                    return [], [(ours, name)]
        further: list[Place] = []
        return self.statements(name, value, further), further

    def statements(self, name: str, value: Any, further: list[Place]) -> list[ast.stmt]:
        """Source that stands for an object as it is now, however the cells have been run."""
        if isinstance(value, property | staticmethod | classmethod):
            value = value.fget if isinstance(value, property) else value.__func__
        if is_from_a_cell(value):
            describe = self.of_class if isinstance(value, type) else self.of_function
            return describe(name, value, further)
        if isinstance(value, partial):
            value = [value.func, value.args, value.keywords]
        if isinstance(value, list | tuple | dict):
            items = list(value.items()) if isinstance(value, dict) else value
            lines = [ast.unparse(s) for item in items for s in self.statements(name, item, further)]
            return [*simplified("\n".join(lines) or f"{name} = []").body]
        if isinstance(value, ModuleType):
            further.append((value.__name__, "*"))
        elif isinstance(value, FunctionType | type):
            further.append((value.__module__, value.__name__))
            value = value.__qualname__
        elif isinstance(value, Tensor | np.ndarray):  # their repr leaves numbers out
            value = hashlib.sha256(repr(value.tolist()).encode()).hexdigest()
        elif is_from_a_cell(type(value)):
            return self.statements(name, [type(value), getattr(value, "__dict__", {})], further)
        return ast.parse(f"{name} = {repr(value)!r}").body

    def of_function(self, name: str, function: Any, further: list[Place]) -> list[ast.stmt]:
        inner = inspect.unwrap(function)
        source = inspect.getsource(inner)
        try:
            tree: Any = simplified(f"if True:\n{source}" if source[0].isspace() else source).body[0]
        except SyntaxError:  # a lambda in the middle of a longer statement
            return ast.parse(f"{name} = {source!r}").body
        found = tree.body if source[0].isspace() else [tree]
        held = [cell.cell_contents for cell in inner.__closure__ or ()]
        held = [value for value in held if not isinstance(value, type) and value is not function]
        defaults = getattr(getattr(found[0], "args", None), "defaults", [])
        if any(not isinstance(default, ast.Constant) for default in defaults):
            held += inner.__defaults__
        if inner is not function and not getattr(found[0], "decorator_list", None):
            held.append(function.__code__.co_code)
        return [*found, *(self.statements(name, held, further) if held else [])]

    def of_class(self, name: str, cls: type, further: list[Place]) -> list[ast.stmt]:
        written = self.latest_class_statement(cls.__name__)
        written.body = []
        for member, value in vars(cls).items():
            is_method = isinstance(value, FunctionType | property | staticmethod | classmethod)
            if is_method or not member.startswith("_"):
                with suppress(OSError):  # a method that a decorator generated
                    for statement in self.statements(member, value, further):
                        if isinstance(statement, ast.FunctionDef):
                            statement.name = member
                        written.body.append(statement)
        written.body = written.body or [ast.Pass()]
        return [written]

    def latest_class_statement(self, name: str) -> ast.ClassDef:
        """Python keeps no source for a class, so its heading comes from the cells' history."""
        for cell in reversed(self.namespace["In"]):
            with suppress(SyntaxError):
                for node in reversed(list(ast.walk(simplified(cell)))):
                    if isinstance(node, ast.ClassDef) and node.name == name:
                        return node
        return ast.ClassDef(name, [], [], [], [])
