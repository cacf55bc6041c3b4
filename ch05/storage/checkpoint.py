"""The checkpoint file. README.md, in this folder, documents the format."""

import hashlib
import time
import zipfile
from itertools import count
from pathlib import Path

from ch05.errors import UserError, require
from ch05.files.text import reading
from ch05.files.writing import remove, replacing
from ch05.storage.upgrades import Stored, upgraded

import torch

FORMAT, VERSION = "ch05", 3
# Two files, so that training again leaves the finished run whole until there is a new one.
FINISHED, UNFINISHED = "finished.pt", "unfinished.pt"
BEST = "unfinished.best-{}.pt"


class Damaged(UserError):
    pass


def spare_of(path: Path) -> Path:
    """Where a checkpoint goes while another program holds the last one open."""
    return path.with_suffix(".spare.pt")


def copies(folder: Path, name: str) -> list[Path]:
    return [path for path in (folder / name, spare_of(folder / name)) if path.exists()]


def checkpoints(folder: Path) -> list[Path]:
    return copies(folder, FINISHED) + copies(folder, UNFINISHED)


def bests_apart(folder: Path) -> list[Path]:
    """With any that a kill left half written."""
    return list(folder.glob(BEST.format("?" * 12) + "*"))


def newest(paths: list[Path]) -> Path:
    if len(paths) == 1:
        return paths[0]
    return max(reversed(paths), key=lambda path: read_file(path, whole=False)["saved_at"])


def name_for(weights: dict[str, torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in weights.values():
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return BEST.format(digest.hexdigest()[:12])


def write(folder: Path, stored: Stored) -> None:
    best, name = stored["best_weights"], ""
    # Once a run overfits its best weights stay as they are, so they are written once, apart.
    if not stored["outcome"] and best is not stored["final_weights"]:
        name = name_for(best)
        if not (folder / name).exists():
            write_file(folder / name, {"best_weights": best})
    path = folder / (FINISHED if stored["outcome"] else UNFINISHED)
    write_file(path, stored | {"best_weights": name or best}, spare_of(path))
    outdated = copies(folder, UNFINISHED) if stored["outcome"] else []
    for file in [*outdated, *bests_apart(folder)]:
        if file.name != name:
            remove(file)


def write_file(path: Path, stored: Stored, spare: Path | None = None) -> None:
    stamp = {"format": FORMAT, "version": VERSION, "saved_at": time.time()}
    try:
        with replacing(path, spare) as file:
            torch.save(stored | stamp, file)
    except (UserError, RuntimeError) as error:  # torch reports a failed write as either
        raise UserError(
            f"could not write {path}. Is the disk full? Earlier checkpoints are intact: "
            "make room and repeat the command"
        ) from error


def read_file(path: Path, whole: bool = True) -> Stored:
    """If not `whole`, tensors stay on the disk until they are used, and are not checked."""
    damaged = Damaged(
        f"{path} is damaged, or is not a ch05 checkpoint. --restart sets it aside and trains again"
    )
    with reading(path) as file:
        try:
            # torch.load does not verify the checksums that torch.save writes.
            require(not whole or zipfile.ZipFile(file).testzip() is None, "a wrong checksum")
            stored = torch.load(path, map_location="cpu", weights_only=True, mmap=not whole)
        except Exception as error:  # a damaged file can fail anywhere in the unpickler
            raise damaged from error
    if not isinstance(stored, dict) or stored.pop("format", None) != FORMAT:
        raise damaged
    require(stored.get("version") in (1, 2, VERSION), f"{path} needs a newer release of ch05")
    return {"saved_at": path.stat().st_mtime} | stored  # which format 1 lacks


def set_aside_damaged(folder: Path) -> None:
    for path in bests_apart(folder) + checkpoints(folder):
        try:
            (read if path in checkpoints(folder) else read_file)(path)
        except Damaged:
            names = (path.with_suffix(f".damaged-{number}") for number in count(1))
            path.rename(next(name for name in names if not name.exists()))


def read(path: Path, whole: bool = True) -> Stored:
    stored = read_file(path, whole)
    if whole and isinstance(stored["best_weights"], str):
        apart = path.with_name(stored["best_weights"])
        if not apart.exists():
            raise Damaged(f"{path} needs {apart.name} beside it. --restart trains again")
        stored["best_weights"] = read_file(apart)["best_weights"]
    return upgraded(stored, path.with_name(FINISHED).exists())
