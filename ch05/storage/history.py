"""The losses that a run measured, and their file, `history.csv`."""

import csv
import math
import re
from pathlib import Path
from typing import NamedTuple

from ch05.errors import UserError, require
from ch05.files.text import read_text
from ch05.files.writing import write_output

COLUMNS = ("step", "epoch", "train_loss", "val_loss", "seconds")


class Evaluation(NamedTuple):
    step: int
    epoch: int
    train_loss: float
    val_loss: float
    seconds: float
    cross_entropy: float  # on validation. The two losses are `batch_loss`, whatever it has become


def write_history(folder: Path, history: list[Evaluation]) -> Path:
    """A file that a spreadsheet has saved may hold the reader's work, so ours goes beside it."""
    header = ",".join(COLUMNS) + "\n"
    rows = (
        f"{r.step},{r.epoch},{r.train_loss:.6f},{r.val_loss:.6f},{r.seconds:.2f}\n" for r in history
    )
    data = "".join([header, *rows]).encode()
    ours = re.compile(header.encode() + rb"(\d+,\d+(,-?\d+\.\d{6}){2},\d+\.\d\d\n)*")
    return write_output(folder / "history.csv", data, lambda old: ours.fullmatch(old.read_bytes()))


def read_history(path: Path) -> list[Evaluation]:
    require(path.is_file(), f"there is no {path}. Run ch05/03_train.py first")
    rows = csv.DictReader(read_text(path).strip().splitlines(), skipinitialspace=True)
    history = []
    try:
        for row in rows:
            if any(row.values()):
                require(None not in row, "more cells than columns")
                step, epoch, *numbers = (row[column] for column in COLUMNS)
                train, val, seconds = map(float, numbers)
                require(math.isfinite(train + val), "not a number")
                history.append(Evaluation(int(step), int(epoch), train, val, seconds, val))
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        raise UserError(
            f"{path}, line {rows.line_num}: expected plain numbers, separated by commas, "
            f"under the header {','.join(COLUMNS)}"
        ) from error
    require(history, f"{path} has no rows")
    return history
