"""Training many small networks. On a CPU they go side by side, as each uses one core best."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from ch05.extras.parts.mixing import loss_of
from ch05.extras.parts.recipe import Recipe, train
from ch05.loader import Windows

import torch
from torch import Tensor

EVALUATIONS = 20
MAX_WORKERS = 4  # each takes about 1 GB
WORTH_A_PROCESS = 300  # steps in all
Curve = list[tuple[float, int]]  # (loss, step), so `min` is early stopping


@dataclass(frozen=True)
class Job:
    ids: Tensor
    recipe: Recipe
    windows: Windows
    device: torch.device

    def curve(self, stepped: Callable[[], None]) -> Curve:
        steps, losses = self.recipe.steps, Curve()
        for step, model in train(self.ids, self.recipe, self.device):
            stepped()
            if (steps - step) % max(1, steps // EVALUATIONS) == 0:
                losses.append((loss_of(model, *self.windows), step))
                if len(losses) - 1 - losses.index(min(losses)) == self.recipe.settings.patience:
                    break
        return losses

    @property
    def cost(self) -> int:
        settings = self.recipe.settings
        row = len(self.ids.unique()) + 16 * settings.n_layers * settings.emb_dim
        return self.recipe.steps * settings.batch_size * settings.emb_dim * row


shared: list[Any] = []  # in a worker: the count of steps done, and the signal to stop


def start_worker(threads: int, *counters: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(threads)
    shared[:] = counters


def work(job: Job) -> Curve:
    (done, stop), parent = shared, multiprocessing.parent_process()

    def stepped() -> None:
        if parent and not parent.is_alive():
            os._exit(1)
        if stop.is_set():
            raise KeyboardInterrupt
        with done.get_lock():
            done.value += 1

    return job.curve(stepped)


def run_all(
    jobs: dict[Path, Job], show_progress: Callable[[int], None]
) -> Iterator[tuple[Path, Curve]]:
    """Each job's curve, as it finishes."""
    threads, steps = torch.get_num_threads(), sum(job.recipe.steps for job in jobs.values())
    workers = min(threads, len(jobs), MAX_WORKERS)
    if workers < 2 or steps < WORTH_A_PROCESS or any(j.device.type != "cpu" for j in jobs.values()):
        counted = count(1)
        for file, job in jobs.items():
            yield file, job.curve(lambda: show_progress(next(counted)))
        return
    context = multiprocessing.get_context("spawn")
    done, stop = context.Value("q", 0), context.Event()
    with ProcessPoolExecutor(
        workers, context, start_worker, (threads // workers, done, stop)
    ) as pool:
        longest_first = sorted(jobs, key=lambda file: -jobs[file].cost)
        running = {pool.submit(work, jobs[file]): file for file in longest_first}
        try:
            while running:
                for future in wait(running, timeout=0.5).done:
                    yield running.pop(future), future.result()
                show_progress(done.value)
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
