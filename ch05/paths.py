"""Where files go: in the checkout or, once installed elsewhere, in the working directory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PACKAGE = Path(__file__).resolve().parent
INSTALLED = (PACKAGE / "sample.txt").exists()  # only a wheel has the sample in the package
SAMPLE = PACKAGE / "sample.txt" if INSTALLED else PACKAGE.parent / "data" / "sample.txt"


def folder(name: str, variable: str) -> Path:
    home = Path.cwd() if INSTALLED else PACKAGE.parent
    return Path(os.environ.get(variable) or home / name).expanduser()


def data_folder() -> Path:
    return folder("data", "CH05_DATA")


def runs_folder() -> Path:
    return folder("runs", "CH05_RUNS")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file whole or not at all: the old one stays until the new one is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
