"""Where files go: in the checkout or, once installed elsewhere, in the working directory."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent
ROOT = PACKAGE.parent
INSTALLED = (PACKAGE / "sample.txt").exists()  # only a wheel has the sample in the package
SAMPLE = PACKAGE / "sample.txt" if INSTALLED else ROOT / "data" / "sample.txt"


def folder(name: str, variable: str) -> Path:
    home = Path.cwd() if INSTALLED else ROOT
    return Path(os.environ.get(variable) or home / name).expanduser()


def data_folder() -> Path:
    return folder("data", "CH05_DATA")


def runs_folder() -> Path:
    return folder("runs", "CH05_RUNS")
