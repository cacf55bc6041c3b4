"""How a script runs and ends. Our refusals are one line, and any bug keeps its traceback."""

import io
import os
import re
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any, NoReturn

from ch05.errors import UserError, require
from ch05.files.paths import ROOT
from ch05.show.report import Report
from ch05.show.terminal import one_line
from ch05.speed.devices import present_devices, why_unusable
from ch05.storage.code import present_code

import torch

NO_MEMORY = re.compile(r"DefaultCPUAllocator: (can't allocate|not enough)|std::bad_alloc")


def pick_device(name: str | None = None) -> torch.device:
    present = present_devices()
    choices = " or ".join(present)
    require(name in (None, *present), f"--device {name} is not available. Use {choices}")
    chosen = name or present[0]
    if reason := why_unusable(chosen):
        problem = f"{chosen} does not work with torch {torch.__version__} here ({reason})"
        require(not name, f"{problem}. Use --device cpu")
        print(f"Using the CPU, as {problem}.", file=sys.stderr)
        chosen = "cpu"
    return torch.device(chosen)


class Stdout:
    """Takes a closed pipe or terminal for Ctrl-C, so that a run is saved first."""

    def __init__(self) -> None:
        self.stream = sys.stdout
        if isinstance(self.stream, io.TextIOWrapper):
            self.stream.reconfigure(errors="replace")  # a Windows code page lacks most characters

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        try:
            self.stream.write(text)
            self.stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())
            signal.raise_signal(signal.SIGINT)
        return len(text)


def fail(message: object) -> NoReturn:
    sys.exit(f"Error: {one_line(str(message))}")


@contextmanager
def script() -> Iterator[Report]:
    try:
        folders = Path(sys.argv[0]).resolve().parents[1:3]
        home = next((top for top in folders if (top / "ch05/gpt.py").exists()), ROOT)
        require(
            home == ROOT or not sys.argv[0].endswith(".py"),
            f"Python takes ch05 from {ROOT}, so edits in {home} would do nothing. "
            "Run python scripts/run.py there, and activate its .venv",
        )
        with redirect_stdout(Stdout()):
            yield Report()
    except UserError as error:
        fail(error)
    except KeyboardInterrupt as interruption:
        with suppress(OSError):
            print(f"\nStopped. {interruption}", file=sys.stderr, flush=True)
        sys.exit(130)
    except (RuntimeError, MemoryError) as error:
        smaller = "a smaller --batch-size, --context-length, model or --text"
        advice = f"out of memory. Use {smaller}"
        if isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error):
            advice = (
                f"the GPU is out of memory. --device cpu keeps the book's numbers; or use {smaller}"
            )
        elif not isinstance(error, MemoryError) and not NO_MEMORY.search(str(error)):
            raise
        if present_code().edited:  # it may well be a wrong shape
            traceback.print_exc()
        fail(advice)
