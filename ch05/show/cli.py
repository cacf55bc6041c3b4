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
from ch05.files.paths import PACKAGE
from ch05.show.report import Report
from ch05.show.terminal import one_line
from ch05.speed.devices import present_devices, why_unusable
from ch05.training.edits import present_edits

import torch

NO_MEMORY = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough)|MPS backend out of memory"
)


def pick_device(name: str | None = None) -> torch.device:
    present = present_devices()
    require(
        name in (None, *present), f"--device {name} is not available. Use {' or '.join(present)}"
    )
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


def is_about_our_files(error: OSError) -> bool:
    files = [Path(frame.filename).resolve() for frame in traceback.extract_tb(error.__traceback__)]
    ours = [file for file in files if file.is_relative_to(PACKAGE)]
    return ours[-1].parent.name in ("files", "training", "parts") and len(ours) > 1


@contextmanager
def script() -> Iterator[Report]:
    if getattr(signal.getsignal(signal.SIGINT), "__name__", "") == "stop_at_once":
        signal.signal(signal.SIGINT, signal.default_int_handler)  # the imports are over
    try:
        with redirect_stdout(Stdout()):
            yield Report()
    except UserError as error:
        fail(error)
    except OSError as error:
        if is_about_our_files(error):
            fail(error)
        raise
    except KeyboardInterrupt as interruption:
        with suppress(OSError):
            print(f"\nStopped. {interruption}", file=sys.stderr, flush=True)
        sys.exit(130)
    except RuntimeError as error:
        no_memory = isinstance(error, torch.OutOfMemoryError) or NO_MEMORY.search(str(error))
        if no_memory and not present_edits():  # in edited code, it may well be a wrong shape
            fail("out of memory. Use a smaller --batch-size, --context-length or model")
        raise
