"""Making what a notebook's cells define the code that runs.

A kernel's state cannot be known. So its code is that of the files only while every listing is
untouched, and anything else is trained afresh each time.
"""

import ast
import builtins
import sys
from importlib import import_module
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from ch05.errors import require
from ch05.files.paths import ROOT
from ch05.storage import Code, digest
from ch05.storage.code import bare, code_of, read_sources, release, require_as_imported

# A cell that defines one of these names replaces it throughout ch05.
REPLACEABLE = {
    "gpt": "GPTConfig Attention FeedForward Block GPT initialize batch_loss generate",
    "sampling": "apply_temperature keep_top_k keep_top_p Decoding",
    "loader": "make_windows make_loader",
    "03_train": "new_model make_optimizer training_steps train",
}
HOMES = {name: home for home, names in REPLACEABLE.items() for name in names.split()}


def parsed(cell: str) -> ast.Module:
    try:
        return ast.parse(cell)
    except SyntaxError:  # so it did nothing
        return ast.Module([], [])


def definition(name: str, source: str) -> str:
    """The lines that define `name`, if nothing else in `source` binds it."""
    tree = parsed(source)
    kinds = ast.FunctionDef, ast.ClassDef
    found = [node for node in tree.body if isinstance(node, kinds) and node.name == name]
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == name)
    if len(found) != 1 or any(isinstance(node.ctx, ast.Store) for node in names):
        return ""
    first = min(node.lineno for node in [found[0], *found[0].decorator_list])
    return "\n".join(source.split("\n")[first - 1 : found[0].end_lineno])


class Cells:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.modules = {name: import_module(f"ch05.{home}") for name, home in HOMES.items()}
        self.originals = {name: getattr(module, name) for name, module in self.modules.items()}
        self.listings: dict[str, str] = {}  # of the names that cells have replaced
        self.imported: dict[str, tuple[object, bytes]] = {}  # by file: its import, and its text

    def install(self, *details: object) -> None:
        """After each cell."""
        modules = [module for name, module in sys.modules.items() if name.startswith("ch05.")]
        for name, original in self.originals.items():
            old, new = getattr(self.modules[name], name), self.namespace.get(name)
            new = new if callable(new) else original  # such as a list named `train`
            if new is not old:
                for module in modules:
                    if vars(module).get(name) is old:
                        setattr(module, name, new)
                self.listings[name] = definition(name, self.namespace["In"][-1])
            if new is original:
                self.listings.pop(name, None)
        for module in sys.modules.copy().values():
            file, spec = map(getattr(module, "__dict__", {}).get, ("__file__", "__spec__"))
            is_ours = str(file).startswith(str(ROOT)) and "site-packages" not in str(file)
            if file and is_ours and self.imported.get(file, [None])[0] is not spec:
                self.imported[file] = spec, Path(file).read_bytes()

    def uses_other_names(self, name: str) -> bool:
        """Whether a name in this listing means something else in the kernel than in its file."""
        usual = vars(builtins) | vars(self.modules[name])
        nodes = ast.walk(ast.parse(self.listings[name]))
        used = {node.id for node in nodes if isinstance(node, ast.Name)} & usual.keys()
        return any(self.namespace.get(word, usual[word]) is not usual[word] for word in used)

    def has_patched(self) -> bool:
        """Whether any cell has assigned into a module, class or function, as `F.gelu = F.relu`."""
        for cell in self.namespace["In"]:
            for node in ast.walk(parsed(cell)):
                if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
                    owner = self.namespace.get(ast.unparse(node).partition(".")[0])
                    if isinstance(owner, ModuleType | type | FunctionType):
                        return True
                elif isinstance(node, ast.Name) and node.id in ("setattr", "patch"):
                    return True
        return False

    def code(self) -> tuple[Code, list[str]]:
        """The kernel's code, and the names whose edit in a file is hidden by a cell."""
        self.install()
        sources = read_sources()
        files = code_of(sources)
        require_as_imported(Code(""), "Restart the kernel")
        for file, (_, text) in self.imported.items():
            is_current = not Path(file).exists() or Path(file).read_bytes() == text
            require(is_current, f"{file} has changed since it was imported. Restart the kernel")
        edited, hidden = ["a module or class"] * self.has_patched(), []
        for name, listing in self.listings.items():
            file = f"ch05/{HOMES[name]}.py"
            in_file, released = (definition(name, side[file]) for side in (sources, release()[1]))
            if not listing or bare(listing) != bare(in_file) or self.uses_other_names(name):
                edited.append(name)
                hidden += [f"{name} in {file}"] * (bare(in_file) != bare(released))
                if listing and in_file:
                    sources[file] = sources[file].replace(in_file, listing)
        if not edited:
            return files, []
        code, names = code_of(sources), (*files.edited, *edited)
        return Code(digest((code.digest, names)), names, code.patch, in_kernel=True), hidden
