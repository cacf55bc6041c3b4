"""Writing a file whole or not at all, and never over one that somebody else wrote."""

import hashlib
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

LEDGER = ".written"  # the SHA-256 of everything that we wrote into a folder
PAUSES = (0.1, 0.3, 0.6)  # seconds. On Windows, a virus scanner holds each new file for a moment


def partial_of(path: Path) -> Path:
    return path.with_name(path.name + ".partial")


def move(source: Path, target: Path) -> None:
    for pause in PAUSES:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


@contextmanager
def replacing(path: Path, spare: Path | None = None) -> Iterator[BinaryIO]:
    """The old file stays until the new one is on the disk. If it is held open, use `spare`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_of(path)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        try:
            move(partial, path)
        except PermissionError:
            if spare is None:
                raise
            move(partial, spare)
        else:
            if spare:
                remove(spare)
    finally:
        remove(partial)


def remove(path: Path) -> None:
    with suppress(OSError):  # absent, or held open
        path.unlink()


def is_ours(path: Path) -> bool:
    """True also if there is nothing there."""
    ledger = path.with_name(LEDGER)
    if not (path.is_file() and ledger.exists()):
        return not path.exists()
    return hashlib.sha256(path.read_bytes()).hexdigest().encode() in ledger.read_bytes()


def write_if_ours(path: Path, data: bytes) -> bool:
    # Nothing is lost by writing over a file that the new one begins with.
    if not (is_ours(path) or (path.is_file() and data.startswith(path.read_bytes()))):
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(LEDGER).open("a", encoding="ascii") as ledger:
        ledger.write(hashlib.sha256(data).hexdigest() + "\n")
    with replacing(path) as file:
        file.write(data)
    return True


def write_output(path: Path, data: bytes) -> Path:
    """Returns where it went: `loss-2.png` if `loss.png` is not ours or is held open, and a
    temporary folder if this one is read-only."""
    refusals = 0
    for number in count(1):
        place = path if number == 1 else path.with_stem(f"{path.stem}-{number}")
        try:
            if write_if_ours(place, data):
                return place
        except OSError:
            refusals += 1
        if refusals == 3:
            break
    place = Path(tempfile.mkdtemp(prefix="ch05-")) / path.name
    place.write_bytes(data)
    return place
