"""Writing a file whole or not at all."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ch05.errors import UserError

PAUSES = (0.1, 0.3, 0.6)  # seconds. On Windows, a virus scanner holds each new file for a moment


def partial_of(path: Path) -> Path:
    return path.with_name(path.name + ".partial")


def move(source: Path, target: Path) -> Path:
    for pause in PAUSES:
        with suppress(PermissionError):
            return source.replace(target)
        time.sleep(pause)
    return source.replace(target)


@contextmanager
def replacing(path: Path, spare: Path | None = None) -> Iterator[BinaryIO]:
    """The old file stays until the new one is on the disk. If it is held open, use `spare`."""
    partial = partial_of(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        try:
            move(partial, path)
            if spare:
                remove(spare)
        except PermissionError:
            if spare is None:
                raise
            move(partial, spare)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error
    finally:
        remove(partial)


def remove(path: Path) -> None:
    with suppress(OSError):  # absent, or held open
        path.unlink()


def write_output(path: Path, data: bytes, may_replace: Callable[[Path], object] = bool) -> Path:
    """Returns where it went: `loss-2.png` if `loss.png` is held open or is not to be replaced, and
    a temporary folder if this one is read-only."""
    for place in (path, path.with_stem(f"{path.stem}-2")):
        if not place.exists() or may_replace(place):
            with suppress(UserError):
                with replacing(place) as file:
                    file.write(data)
                return place
    place = Path(tempfile.mkdtemp(prefix="ch05-")) / path.name
    place.write_bytes(data)
    return place
