"""What a comparison compares, and getting every seed's result for each side."""

import hashlib
import time
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from ch05.errors import require
from ch05.experiments.trial import Trial
from ch05.experiments.workers import Job, kept, run_all
from ch05.files.paths import runs_folder
from ch05.files.text import read_bytes
from ch05.gpt import batch_loss
from ch05.settings import Settings, settings_with
from ch05.show import Report
from ch05.storage import Run, chapter
from ch05.storage.code import Code, code_of, digest, read_sources, release
from ch05.text.reading import load_corpus, locate

import torch

Results = list[dict[str, Any]]  # one for each seed
WITH_EVALUATIONS = 1.4  # a run's time over that of its steps


class Side(NamedTuple):
    name: str
    code: Code
    given: dict[str, Any]


def sides_for(code: Code, asked: dict[str, Any]) -> list[Side]:
    """The first is the baseline. Each setting has a value, or a list of them."""
    values = {name: v if isinstance(v, list | tuple) else [v] for name, v in asked.items()}
    grid = [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]
    if len(grid) == 1 and code.edited:
        return [Side("unedited", Code(release()[0]), grid[0]), Side("your edit", code, grid[0])]
    require(values, "there is nothing to compare. Edit the code, or try --weight-decay 0.1 1")
    named = [name for name in values if len(values[name]) > 1 or len(grid) == 1]
    sides = [Side(", ".join(f"{n} {given[n]}" for n in named), code, given) for given in grid]
    return [Side("the defaults", code, {})] * (len(grid) == 1) + sides


def seconds_for_a_step(settings: Settings, device: torch.device) -> float:
    model = chapter().new_model(settings).to(device)
    x = torch.zeros(settings.batch_size, settings.context_length, dtype=torch.long, device=device)
    for _ in range(3):  # the last counts
        began = time.perf_counter()
        batch_loss(model, x, x).backward()
        x.sum().item()  # waits for a GPU
    return time.perf_counter() - began


def measure(
    report: Report, sides: list[Side], shared: Trial, seeds: int, restart: bool
) -> list[Results]:
    corpus, device = load_corpus(shared.text, shared.encoding), torch.device(shared.device)
    report.about(corpus)
    paths = (path for name in shared.text for path in locate(name)[0])
    texts, sources = [hashlib.sha256(read_bytes(path)).digest() for path in paths], read_sources()
    is_current = report.code.in_kernel or code_of(sources) == report.code
    require(is_current, "a file has changed. Run it again")
    files, jobs = [], {}
    for number, side in product(range(seeds), sides):
        given = shared.given | side.given
        given["seed"] = given.get("seed", Settings.seed) + number
        settings, code = settings_with(shared.preset, given), side.code
        corpus.require_enough_for(settings)
        is_present = code.digest == report.code.digest
        # The unedited side has defaults of its own if these are edited.
        has_own = not is_present and "ch05/settings.py" in report.code.edited
        question = code.digest, settings, given if has_own else "", texts, shared.encoding
        files.append(file := runs_folder() / "compare" / "seeds" / f"{digest(question)}.json")
        if restart or code.in_kernel or kept(file) is None:
            own = None if code.in_kernel else sources if is_present else release()[1]
            steps = Run(Path(), corpus, settings).planned_steps
            jobs[file] = Job(file, steps, replace(shared, given=given, code=code), own)
    report.say(f"Runs to train: {len(jobs)} of {len(files)}. Ctrl-C loses no finished one.")
    if jobs and not shared.preset:
        seconds = sum(job.steps for job in jobs.values()) * seconds_for_a_step(settings, device)
        report.say(f"That will take about {max(1, seconds * WITH_EVALUATIONS / 60):,.0f} min.")
    run_all(report, jobs.values(), alone=not shared.preset or device.type != "cpu")
    return [list(map(kept, files[first :: len(sides)])) for first in range(len(sides))]
