"""Set up .venv if need be, then run the chapter, its notebook or its tests. Options are passed on.

python scripts/run.py
python scripts/run.py --quick
python scripts/run.py notebook
python scripts/run.py test
"""

import os
import signal
import subprocess
import sys

# For each first word: the optional dependencies that it needs, and what it runs.
COMMANDS = {
    "test": ("test", ["pytest"]),
    "notebook": (
        "notebook",
        ["jupyterlab", "ch05/chapter.ipynb", "--ip=127.0.0.1", "--notebook-dir=."],
    ),
}

if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 - this script runs before pip can check
        sys.exit("Error: this project needs Python 3.11 or later.")
    from install import PYTHON, ROOT, InstallError, install_venv

    options = sys.argv[1:]
    extra, module = (
        COMMANDS[options.pop(0)] if options and options[0] in COMMANDS else ("", ["ch05"])
    )
    try:
        install_venv(extra)
    except InstallError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("\nStopped. Run it again to finish installing.")
    if extra:
        os.chdir(ROOT)
    # -P: the working directory may hold another copy of ch05.
    command = [str(PYTHON), "-P", "-m", *module, *options]
    if os.name != "nt":
        os.execv(PYTHON, command)  # so that a signal reaches the run, which saves itself
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the child too
    sys.exit(subprocess.call(command))
