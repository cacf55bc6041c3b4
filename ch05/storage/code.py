"""Which code is running? Files are compared whole, without comments, docstrings and formatting.

`released.zip` holds the sources as we released them, so that edits can be told, kept as a patch,
and compared with the unedited code.
"""

import ast
import difflib
import hashlib
import os
import time
import zipfile
from dataclasses import dataclass
from functools import cache
from io import StringIO
from pathlib import Path

from ch05 import IMPORTED_AT
from ch05.errors import require
from ch05.files.paths import INSTALLED, PACKAGE, ROOT

RELEASED = Path(__file__).with_name("released.zip")
LOOP = "ch05/03_train.py"
# These are called by the loop and know nothing of it.
CALLED = tuple(
    f"ch05/{name}.py" for name in ("gpt", "loader", "sampling", "settings", "evaluation")
)
# While these are as released, they import nothing else that could change a run.
DECIDING = (
    *(LOOP, *CALLED, "ch05/__init__.py", "ch05/errors.py", "ch05/models/pretrained.py"),
    *(f"ch05/{folder}/" for folder in ("files", "speed", "storage", "text", "training")),
)
Sources = dict[str, str]  # by path from the project's top


@dataclass(frozen=True)
class Code:
    digest: str  # of the release and the edits
    edited: tuple[str, ...] = ()
    patch: str = ""
    in_kernel: bool = False  # changed by a notebook's cells, so no digest can stand for it

    @property
    def changed_lines(self) -> list[str]:
        lines = self.patch.split("\n")
        return [line for line in lines if line[:1] in "+-" and line[:4] not in ("", "+++ ", "--- ")]


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def bare(source: str) -> str:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # a file that is half written
        return source
    for node in ast.walk(tree):
        has_docstring = ast.Module | ast.FunctionDef | ast.ClassDef
        if isinstance(node, has_docstring) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.unparse(tree)


@cache
def release() -> tuple[str, Sources]:
    """Its digest, and its files."""
    with zipfile.ZipFile(RELEASED) as archive:
        return archive.comment.decode(), {n: archive.read(n).decode() for n in archive.namelist()}


def read_sources() -> Sources:
    """Every Python file of the checkout, apart from the tests and installed packages."""
    sources = {}
    for folder, inside, names in os.walk(PACKAGE if INSTALLED else ROOT):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in inside
        inside[:] = [name for name in inside if name[0] != "." and not is_environment]
        for path in (Path(folder, name) for name in names if name.endswith(".py")):
            name = path.relative_to(ROOT).as_posix()
            if path.is_file() and path.name[0] != "." and not name.startswith("tests/"):
                text = path.read_text("utf-8-sig", "backslashreplace")
                sources[name] = text.removesuffix("\n") + "\n"
    return dict(sorted(sources.items()))


def code_of(sources: Sources, deciding: tuple[str, ...] = DECIDING) -> Code:
    """Once a deciding file is edited it may import any other, so then they all count."""
    version, released = release()
    touched = {name: bare(text) for name, text in sources.items() if text != released.get(name)}
    edits = {name: text for name, text in touched.items() if text != bare(released.get(name, ""))}
    if not any(name.startswith(deciding) for name in edits):
        return Code(version)
    patch: list[str] = []
    for name in edits:
        old, new = (StringIO(side.get(name, "")).readlines() for side in (released, sources))
        patch += difflib.unified_diff(old, new, f"a/{name}" if old else "/dev/null", f"b/{name}")
    return Code(digest((version, edits)), tuple(edits), "".join(patch))


present_sources = cache(read_sources)  # as Python reads a file once


def present_code(*also_deciding: str) -> Code:
    return code_of(present_sources(), DECIDING + also_deciding)


def epochs_are_alike() -> bool:
    """Whether 03_train.py ignores which epoch it is in, and starts each with its batches."""
    nodes = ast.walk(ast.parse(source := bare(present_sources()[LOOP])))
    uses = sum(isinstance(node, ast.Name) and node.id in ("epochs", "_epoch") for node in nodes)
    return uses == 2 and "for _epoch in range(epochs): for " in " ".join(source.split())


def require_as_imported(code: Code, advice: str = "Run it again") -> None:
    """A run must not be stored under code that was saved a moment too late to run."""
    for name in present_sources():
        if name.startswith(DECIDING + code.edited) and (ROOT / name).exists():
            is_newer = IMPORTED_AT < (ROOT / name).stat().st_mtime <= time.time()
            require(not is_newer, f"{name} was saved after Python had started. {advice}")
