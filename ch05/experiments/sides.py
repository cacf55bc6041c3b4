"""What a comparison compares, and getting every seed's result for each side."""

import hashlib
import time
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from ch05.errors import require
from ch05.experiments.trial import Trial
from ch05.experiments.workers import Job, kept, run_all
from ch05.files.paths import runs_folder
from ch05.files.text import read_bytes
from ch05.gpt import batch_loss
from ch05.settings import Settings, settings_with
from ch05.show.report import Report
from ch05.storage.code import Code, code_of, digest, read_sources, release
from ch05.storage.probe import chapter
from ch05.storage.run import Run
from ch05.text.reading import load_corpus, locate

import torch

Results = list[dict[str, Any]]  # one for each seed


@dataclass(frozen=True)
class Side:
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
    files = [
        hashlib.sha256(read_bytes(p)).digest() for name in shared.text for p in locate(name)[0]
    ]
    places: list[list[Path]] = [[] for _ in sides]
    jobs, steps, sources_now = {}, 0, read_sources()
    require(
        code_of(sources_now) == report.code or report.code.in_kernel,
        "a file has changed. Run it again",
    )
    for number, (side, own) in product(range(seeds), zip(sides, places, strict=True)):
        given = shared.given | side.given
        given["seed"] = given.get("seed", Settings.seed) + number
        settings = settings_with(shared.preset, given)
        corpus.require_enough_for(settings)
        is_present = side.code.digest == report.code.digest
        # The unedited side has defaults of its own if these are edited.
        has_own = not is_present and "ch05/settings.py" in report.code.edited
        question = side.code.digest, settings, given if has_own else "", files, shared.encoding
        own.append(runs_folder() / "compare" / "seeds" / f"{digest(question)}.json")
        if own[-1] not in jobs and (restart or side.code.in_kernel or kept(own[-1]) is None):
            sources = sources_now if is_present else release()[1]
            trial = replace(shared, given=given, code=side.code)
            jobs[own[-1]] = Job(trial, None if side.code.in_kernel else sources)
            steps += Run(Path(), corpus, settings).planned_steps + 1
    report.say(f"Runs to train: {len(jobs)} of {len(sides) * seeds}. Ctrl-C loses no finished one.")
    if jobs and not shared.preset:
        minutes = steps * seconds_for_a_step(settings, device) * 1.4 / 60  # with the evaluations
        report.say(f"That will take about {max(1, minutes):,.0f} min.")
    with report.progress(steps) as show_progress:
        run_all(jobs, show_progress, alone=not shared.preset or device.type != "cpu")
    return [[kept(file) for file in own] for own in places]
