"""Edit each function of a file in turn, and print those whose edit changes no output.

Takes the file, and then commands as JSON lists. One process does it all, to import torch once.
"""

import ast
import json
import runpy
import sys
from contextlib import redirect_stdout, suppress
from io import StringIO
from pathlib import Path

MARK = "the edit took effect"


def shows_the_mark(command):
    for name in [name for name in sys.modules if name.partition(".")[0] == "ch05"]:
        del sys.modules[name]
    sys.argv = command
    with redirect_stdout(out := StringIO()), suppress(SystemExit):
        runpy.run_path(command[0], run_name="__main__")
    return f"{MARK}\n" in out.getvalue().splitlines(keepends=True)


def functions(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]


if __name__ == "__main__":
    path, commands = Path(sys.argv[1]), list(map(json.loads, sys.argv[2:]))
    source = path.read_bytes()
    for number in range(len(functions(ast.parse(source)))):
        function = functions(tree := ast.parse(source))[number]
        function.body[:0] = ast.parse(f"print('\\n{MARK}'); raise SystemExit").body
        path.write_text(ast.unparse(tree), "utf-8")
        if not any(map(shows_the_mark, commands)):
            print(function.name)
