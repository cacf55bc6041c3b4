"""The losses that a run measured, and their file, `history.csv`."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

from ch05.errors import UserError, require
from ch05.files.text import read_text


class Evaluation(NamedTuple):
    step: int
    epoch: int
    train_loss: float
    val_loss: float
    seconds: float


def best_of(history: list[Evaluation]) -> Evaluation:
    return min(history, key=lambda row: row.val_loss)


def as_csv(history: list[Evaluation]) -> bytes:
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(Evaluation._fields)
    for step, epoch, train_loss, val_loss, seconds in history:
        writer.writerow([step, epoch, f"{train_loss:.6f}", f"{val_loss:.6f}", f"{seconds:.2f}"])
    return table.getvalue().encode()


def read_history(path: Path) -> list[Evaluation]:
    require(path.is_file(), f"there is no {path}. Run ch05/03_train.py first")
    rows = csv.DictReader(read_text(path).text.strip().splitlines(), skipinitialspace=True)
    history = []
    try:
        for row in rows:
            if any(row.values()):
                require(None not in row, "more cells than columns")
                step, epoch, *numbers = (row[column] for column in Evaluation._fields)
                history.append(Evaluation(int(step), int(epoch), *map(float, numbers)))
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        raise UserError(
            f"{path}, line {rows.line_num}: expected plain numbers, separated by commas, "
            f"under the header {','.join(Evaluation._fields)}"
        ) from error
    require(history, f"{path} has no rows")
    return history
