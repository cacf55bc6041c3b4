"""Jobs side by side, each in a process of its own, as small models use one core best.

A job runs on a copy of the sources that it was given. So the unedited code can run beside an
edit, and a file that is saved meanwhile changes nothing. Each result has a file of its own, so an
interrupted command goes on where it stopped.
"""

import json
import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any, NamedTuple

from ch05.errors import UserError
from ch05.files.paths import PACKAGE, ROOT, SAMPLE, data_folder
from ch05.files.writing import replacing
from ch05.show.terminal import Stepped, Terminal
from ch05.storage.code import Sources

import torch

MAX_WORKERS = 5  # each takes up to 1 GB


class Job(NamedTuple):
    file: Path  # for its answer
    steps: int
    work: Callable[[Stepped], Any]
    sources: Sources | None = None  # None is this very process


def kept(file: Path) -> Any:
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):  # absent, or damaged
        return json.loads(file.read_bytes())["answer"]


def keep(file: Path, answer: object) -> None:
    with replacing(file) as opened:
        opened.write(json.dumps({"version": 1, "answer": answer}).encode())


def lay_out(sources: Sources, top: Path) -> None:
    for name, text in (sources | {"data/sample.txt": SAMPLE.read_text("utf-8")}).items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text, "utf-8")
    for name in ("show/book.toml", "storage/released.zip"):
        shutil.copy(PACKAGE / name, top / "ch05" / name)


def in_process(job: Job, threads: int, stepped: Stepped, stop: Event) -> None:
    with TemporaryDirectory(prefix="ch05-") as top, Path(top, "errors").open("w+b") as errors:
        lay_out(job.sources or {}, Path(top))
        Path(top, "job").write_bytes(pickle.dumps((job.file, job.work, threads)))
        paths = filter(None, [top, f"{top}/ch05", os.environ.get("PYTHONPATH")])
        variables = {"PYTHONPATH": os.pathsep.join(paths), "CH05_DATA": str(data_folder())}
        command = [sys.executable, "-P", "-X", "utf8", "-m", __name__, f"{top}/job"]
        with subprocess.Popen(
            command, env=os.environ | variables, stdout=subprocess.PIPE, stderr=errors
        ) as child:
            while child.stdout and child.stdout.read(1) and not stop.is_set():
                stepped()
            if stop.is_set():
                return child.kill()
        if child.returncode:
            said = Path(errors.name).read_text("utf-8", "replace").replace(top, str(ROOT)).strip()
            is_refusal = child.returncode == 2
            raise UserError(said.rpartition("\n")[2]) if is_refusal else RuntimeError(said)


def run_all(report: Terminal, jobs: Collection[Job], alone: bool = False) -> None:
    """`alone` is for a job that needs the whole machine."""
    apart, stop = [job for job in jobs if job.sources], Event()
    workers = 1 if alone else max(1, min(torch.get_num_threads(), len(apart), MAX_WORKERS))
    threads, pool = torch.get_num_threads() // workers, ThreadPoolExecutor(workers)
    with report.progress(sum(job.steps for job in jobs)) as stepped:
        for job in (job for job in jobs if not job.sources):
            keep(job.file, job.work(stepped))
        try:
            running = [pool.submit(in_process, job, threads, stepped, stop) for job in apart]
            for finished in as_completed(running):
                finished.result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    to_parent = os.dup(1)  # writing fails once the parent has gone, which ends this process
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    result_file, work, own_threads = pickle.loads(Path(sys.argv[1]).read_bytes())
    torch.set_num_threads(own_threads)
    try:
        keep(result_file, work(lambda: os.write(to_parent, b".")))
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
