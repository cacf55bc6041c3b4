"""How much faster is this code than the best alternative? Each side, timed turn by turn.

    python scripts/benchmark.py
    python scripts/benchmark.py training --emb-dim 512
    python scripts/benchmark.py training --quick --rounds 9

scripts/README.md has the method and the current figures.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import repeat
from typing import Any
from unittest.mock import patch

from ch05.errors import require
from ch05.files.paths import PACKAGE
from ch05.settings import Settings
from ch05.show import Flags, Report, pick_device, script, settings_from
from ch05.storage import Run
from ch05.text import load_corpus

import contestants
import torch

KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "17179869184"}
ALLOCATORS = {"": {}, ", memory kept": KEEP_MEMORY} if sys.platform == "linux" else {"": {}}
# With OpenMP's own defaults, which are the faster on an idle machine.
PLAIN = {"CH05_PLAIN": "1", "GOMP_SPINCOUNT": "300000", "KMP_BLOCKTIME": "200"}
# The work, its method in contestants.py, and the required ratio to plain.
GENERATION = [
    ("40 greedy tokens", "greedy", 4),
    ("Ten samples", "samples", 2),
    ("GPT-2, 60 tokens", "gpt2", 7),
]
Side = Callable[..., Any]


@dataclass
class Benchmark:
    report: Report
    run: Run
    device: torch.device
    rounds: int

    @contextmanager
    def side(self, kind: str, allocator: str = "") -> Iterator[Side]:
        variables = ALLOCATORS[allocator] | ({"CH05_PLAIN": "0"} if kind == "ours" else PLAIN)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            with patch.dict(os.environ, variables):
                pool.submit(contestants.enter, kind, self.run, self.device).result()
            yield lambda *question: pool.submit(contestants.ask, *question).result()

    def race(self, work: str, *sides: Side, turns: int = 1) -> list[float]:
        """Median seconds. Taking turns shares out whatever else slows the machine down."""
        laps = [[side("seconds", work) for side in sides] for _ in range(turns * self.rounds)]
        return [median(own) for own in zip(*laps, strict=True)]

    def training(self) -> None:
        rows, results, multiples = [], [], []
        with self.side("ours") as ours:
            ours("warm_up")
            upkeep = self.race("keeping", ours) + self.race("saving", ours)
            for kind, allocator in ((k, a) for k in ("plain", "compiled") for a in ALLOCATORS):
                with self.side(kind, allocator) as rival:
                    try:
                        rival("warm_up")
                    except Exception as error:  # torch.compile needs a C++ compiler, or Triton
                        require(kind == "compiled", f"the plain baseline failed: {error}")
                        self.report.say(f"No compiled baseline here: {type(error).__name__}")
                        continue
                    step = self.race("training", rival, ours)
                    flops, rates = ours("products")
                    multiples.append(step[1] * max(rates.values()) / flops)
                    evaluation = self.race("evaluation", rival, ours)
                    whole = [
                        rival("whole_run", step[0], evaluation[0]),
                        ours("whole_run", step[1], evaluation[1], *upkeep),
                    ]
                    cells = (f"{a:.4g} / {b:.4g}" for a, b in (step, evaluation, whole))
                    memory = f"{rival('peak_gigabytes'):.2f}"
                    rows.append((kind + allocator, *cells, f"{whole[0] / whole[1]:.2f}x", memory))
                    results.append(whole[0] / whole[1])
            columns = ["Baseline", "Step", "Evaluation", "Whole run, projected", "Ratio", "GB"]
            self.report.table("Seconds: the baseline's / ours, turn by turn", columns, rows)
            is_book = self.run.settings == Settings()
            required = 1.2 if self.device.type == "cuda" else 2.0 if is_book else 1.6
            if self.run.settings.preset and self.device.type == "cpu":
                required = 5
            lead = min(results)  # only one turn's seconds compare
            self.report.say(f"Against the fastest: {lead:.2f}x (required: {required}x)")
            speeds = ", ".join(f"{name} {rate / 1e9:.0f}" for name, rate in rates.items())
            self.report.say(f"Matrix products in GFLOP/s: {speeds}")
            has_limits = is_book and self.device.type == "cpu"
            for name, value, limit in (
                ("Our step over its products alone", median(multiples), 1.4),
                ("Our peak memory in GB", ours("peak_gigabytes"), 1.6),
            ):
                target = f" (at most {limit})" if has_limits else ""
                self.report.say(f"{name}: {value:.2f}{target}")

    def generation(self) -> None:
        rows = []
        with self.side("ours") as ours:
            for allocator in ALLOCATORS:
                with self.side("plain", allocator) as rival:
                    for name, work, required in GENERATION:
                        rival(work), ours(work)
                        slow, fast = self.race(
                            work, rival, ours, turns=3 if work == "greedy" else 1
                        )
                        cells = f"{slow:.3f}", f"{fast:.3f}", f"{slow / fast:.1f}x", f"{required}x"
                        rows.append((name + allocator, *cells))
        self.report.table("Seconds", ["Work", "Plain", "Ours", "Ratio", "Required"], rows)

    def seconds(self, *commands: list[Any]) -> float:
        """For these commands, started together. The median over the rounds."""

        def once() -> None:
            running = [
                subprocess.Popen([sys.executable, *c], stdout=subprocess.DEVNULL) for c in commands
            ]
            require(not any([each.wait() for each in running]), "a command failed")  # noqa: C419

        return median(repeat(once, number=1, repeat=self.rounds))

    def quick_run(self, name: str) -> list[Any]:
        options = "--restart", "--run", self.run.folder / name, "--device", self.device.type
        return [PACKAGE / "03_train.py", "--quick", *options]

    def commands(self) -> None:
        commands: dict[str, list[Any]] = {
            "import torch": ["-c", "import torch"],
            "01": [PACKAGE / "01_cross_entropy.py"],
            "02": [PACKAGE / "02_load_data.py"],
            "03 --quick": self.quick_run("a"),
            "compare, 10 runs": [PACKAGE / "compare.py", "--restart", "--weight-decay", "0.1", "1"],
        }
        rows = [(name, f"{self.seconds(command):.2f}") for name, command in commands.items()]
        self.report.table("Commands", ["", "Seconds"], rows)

    def busy(self) -> None:
        alone = self.seconds(self.quick_run("a"))
        times = {"Alone": alone, "Two at once": self.seconds(*map(self.quick_run, "ab"))}
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinning:
            try:
                times["Beside a busy process"] = self.seconds(self.quick_run("a"))
            finally:
                spinning.kill()
        rows = [(name, f"{t:.1f}", f"{t / alone:.2f}x") for name, t in times.items()]
        self.report.table("03 --quick on a busy machine (at most 2.5x)", ["", "Seconds", ""], rows)

    def panels(self) -> None:
        if not find_spec("ipywidgets"):
            return self.report.say("No panels: python scripts/run.py notebook installs ipywidgets.")
        from ch05.lab.explorer import Explorer
        from ch05.lab.panels import CrossEntropy

        self.run.keep_as_best(contestants.chapter.new_model(self.run.settings), 0)
        explorer = Explorer()
        explorer.follow(replace(self.run, final_weights=self.run.best_weights))
        text, next_token = self.run.corpus.text, explorer.next_token

        def alternate(widget: Any, *values: object) -> None:
            widget.value = values[widget.value == values[0]]

        moves: dict[str, Callable[[], object]] = {
            "Cross-entropy: a logit": partial(alternate, CrossEntropy().sliders[0][0], 1, 2),
            "Next token: a click": next_token.buttons[0].click,
            "Next token: a 20,000-character prompt": partial(
                alternate, next_token.prompt, text[:20_000], text[1:20_000]
            ),
            "Next token: top-p, on that prompt": partial(alternate, next_token.top_p, 0.5, 0.9),
            "Surprise: a sentence": partial(
                alternate, explorer.surprise.text, text[:100], text[1:100]
            ),
            "Surprise: the whole text": partial(alternate, explorer.surprise.text, text, text[1:]),
            "Surprise: a later page": partial(alternate, explorer.surprise.page, 5, 6),
            "Attention: the whole text": partial(
                alternate, explorer.attention.text, text, text[1:]
            ),
            "Weights: all three, on those": partial(alternate, explorer.weights, "final", "best"),
        }
        rows = [
            (name, f"{median(repeat(move, number=1, repeat=3 * self.rounds)):.3f}")
            for name, move in moves.items()
        ]
        self.report.table("Panels (at most 0.3 s)", ["", "Seconds"], rows)


if __name__ == "__main__":
    with script() as report, TemporaryDirectory() as folder:
        os.environ["CH05_RUNS"] = folder
        parts = ["training", "generation", "commands", "busy", "panels"]
        flags = Flags(__doc__).text().quick().device()
        flags.settings("batch_size", "context_length", "emb_dim", "n_layers", "tie_weights")
        flags.add_argument("parts", nargs="*", metavar="PART", help=f"of: {', '.join(parts)}")
        flags.add_argument("--rounds", type=int, default=3, help="turns each side takes")
        args = flags.parse_args()
        require(args.rounds >= 1, "--rounds must be at least 1")
        require(set(args.parts) <= set(parts), f"the parts are {', '.join(parts)}")
        run = Run(Path(folder), load_corpus(args.text, args.encoding), settings_from(args))
        run.corpus.require_enough_for(run.settings)
        benchmark = Benchmark(report, run, pick_device(args.device), args.rounds)
        report.say(
            f"torch {torch.__version__}, {benchmark.device}, {torch.get_num_threads()} threads"
        )
        for part in args.parts or parts:
            getattr(benchmark, part)()
