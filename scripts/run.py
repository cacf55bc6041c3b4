"""Set up .venv if need be, then run the chapter or its tests. Options are passed on.

python scripts/run.py
python scripts/run.py test
"""

import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install() -> None:
    project = bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()
    installed = VENV / "installed-project"
    if PYTHON.exists() and installed.exists() and installed.read_bytes() == project:
        return
    print(f"Installing into {VENV}. This happens once.", flush=True)
    venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    if subprocess.call([PYTHON, "-m", "pip", "install", "--editable", ROOT]):
        sys.exit("Error: the installation failed. See pip's message above.")
    installed.write_bytes(project)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 - this script runs before pip can check
        sys.exit("Error: this project needs Python 3.11 or later.")
    install()
    # Ctrl-C reaches the child too, which needs time to save.
    signal.signal(signal.SIGINT, lambda *_: None)
    if sys.argv[1:2] == ["test"]:
        sys.exit(subprocess.call([PYTHON, "-m", "pytest", *sys.argv[2:]], cwd=ROOT))
    sys.exit(subprocess.call([PYTHON, "-m", "ch05", *sys.argv[1:]]))
