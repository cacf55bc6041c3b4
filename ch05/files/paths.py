"""Where files go: in the checkout or, once installed elsewhere, in the working directory."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent
ROOT = PACKAGE.parent
INSTALLED = (PACKAGE / "sample.txt").exists()  # only a wheel has the sample in the package
SAMPLE = PACKAGE / "sample.txt" if INSTALLED else ROOT / "data" / "sample.txt"


def expanded(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own raises for an unknown user


def folder(name: str, variable: str) -> Path:
    home = Path.cwd() if INSTALLED else ROOT
    return expanded(os.environ.get(variable) or home / name)


def data_folder() -> Path:
    return folder("data", "CH05_DATA")


def runs_folder() -> Path:
    return folder("runs", "CH05_RUNS")
