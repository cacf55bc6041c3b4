"""How much faster is this code than the chapter's plain method? Both, timed turn by turn.

    python scripts/benchmark.py
    python scripts/benchmark.py --emb-dim 512
    python scripts/benchmark.py --text 35 35 35 35 35 35 35 35 35 35

scripts/README.md has the method and the current figures.
"""

import math
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import chain, repeat, tee
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import plain
import torch

from ch05.autosave import SAVE_EVERY_SECONDS, Autosave
from ch05.book_dropout import use_book_dropout
from ch05.cli import Flags, script, settings_from
from ch05.corpus import Corpus, load_corpus, locate, split
from ch05.devices import pick_device
from ch05.errors import require
from ch05.evaluation import mean_loss
from ch05.gpt import GPT, generate
from ch05.loader import get_tokenizer, load_book, make_loader
from ch05.paths import PACKAGE
from ch05.quick_loss import quick_loss
from ch05.report import Report
from ch05.run import Run
from ch05.samples import BOOK_DRAWS, NEW_TOKENS, generate_together
from ch05.schedule import Schedule
from ch05.settings import Settings
from ch05.tokenizer import encode
from ch05.training import make_optimizer, train_step

# Required on the chapter's settings on a CPU. Elsewhere nothing may be slower than plain.
TARGETS = {"Whole run, projected": 2.0, "40 greedy tokens": 2.5, "Ten samples": 5.0}


def race(rounds: int, *contestants: Callable[[], object]) -> list[float]:
    """Median seconds. Taking turns shares out whatever else slows the machine down."""
    times: list[list[float]] = [[] for _ in contestants]
    for _ in range(rounds):
        for contestant, laps in zip(contestants, times, strict=True):
            began = time.perf_counter()
            contestant()
            if torch.accelerator.is_available():
                torch.accelerator.synchronize()
            laps.append(time.perf_counter() - began)
    return [median(laps) for laps in times]


def plain_setup(settings: Settings, device: torch.device) -> tuple[GPT, torch.optim.AdamW]:
    torch.manual_seed(settings.seed)
    model = GPT(settings.model_config()).to(device)
    parameters = model.parameters()
    return model, torch.optim.AdamW(parameters, settings.lr, weight_decay=settings.weight_decay)


def time_training(run: Run, device: torch.device, rounds: int) -> dict[str, list[float]]:
    corpus, settings = run.corpus, run.settings
    schedule = Schedule(corpus, settings)
    slow, slow_optimizer = plain_setup(settings, device)
    fast, _ = plain_setup(settings, device)
    optimizer = make_optimizer(fast, settings.lr, settings.weight_decay)
    use_book_dropout(fast, settings.batch_size, settings.seed)
    shape = settings.context_length, settings.batch_size
    loaders = make_loader(corpus.train, *shape, shuffle=True), make_loader(corpus.val, *shape)
    slow_batches, fast_batches = tee(chain.from_iterable(repeat(loaders[0])))
    windows = next(step.measure_on for step in schedule.steps(after=0) if step.measure_on)

    steps = (
        lambda: plain.train_step(slow, slow_optimizer, *next(slow_batches)),
        lambda: train_step(fast, optimizer, *next(fast_batches)),
    )
    race(2, *steps)  # warm up
    step = race(5 * rounds, *steps)
    evaluation = race(
        rounds,
        lambda: [plain.mean_loss(slow, loader) for loader in loaders],
        lambda: [quick_loss(fast, *windows, corpus.train), mean_loss(fast, *schedule.val_windows)],
    )
    with Autosave(run, fast, optimizer) as autosave:
        run.resume = {"optimizer": optimizer.state_dict()["state"]}
        keep, save = race(rounds, lambda: run.keep_as_best(fast), autosave.save)

    # Both sides measure equally often. The plain loop, as printed, saves nothing.
    evaluations = 1 + math.ceil(schedule.total / schedule.interval)
    whole = [schedule.total * s + evaluations * e for s, e in zip(step, evaluation, strict=True)]
    whole[1] += evaluations * keep + math.ceil(whole[1] / SAVE_EVERY_SECONDS) * save
    return {"Training step": step, "Evaluation": evaluation, "Whole run, projected": whole}


def time_generation(corpus: Corpus, settings: Settings, rounds: int) -> dict[str, list[float]]:
    model, prompt = GPT(settings.model_config()), encode(corpus.prompt)  # 05 samples on the CPU

    def one_by_one() -> None:
        for draw in BOOK_DRAWS:
            how, generator = draw.decoding, torch.Generator().manual_seed(draw.seed)
            plain.generate(model, prompt[None], NEW_TOKENS, how.temperature, how.top_k, generator)

    greedy = [partial(f, model, prompt[None], NEW_TOKENS) for f in (plain.generate, generate)]
    together = partial(generate_together, model, prompt, BOOK_DRAWS, NEW_TOKENS)
    return {
        "40 greedy tokens": race(3 * rounds, *greedy),
        "Ten samples": race(rounds, one_by_one, together),
    }


def time_loading(sources: list[str], settings: Settings, rounds: int) -> dict[str, list[float]]:
    shape = settings.context_length, settings.batch_size

    def window_by_window() -> object:
        ids = get_tokenizer().encode_ordinary("\n\n".join(load_book(locate(s)) for s in sources))
        train, length = ids[: int(0.9 * len(ids))], settings.context_length
        starts = range(0, len(train) - length, length)
        pairs = [[torch.tensor(train[i + j : i + j + length]) for j in (0, 1)] for i in starts]
        return list(torch.utils.data.DataLoader(pairs, settings.batch_size, shuffle=True))  # type: ignore[arg-type]

    def ours() -> object:
        return list(make_loader(split(load_corpus(sources).ids)[0], *shape, shuffle=True))

    return {"Loading the text": race(5 * rounds, window_by_window, ours)}


def peak_gigabytes(run: Run, device: torch.device, ours: bool) -> float:
    """Of a short run in a process of its own: 03_train.py's, or the plain loop's."""
    if ours:
        report = Report()
        report.console.quiet = True
        import_module("ch05.03_train").main(report, run, device)
    else:
        model, optimizer = plain_setup(run.settings, device)
        for step in Schedule(run.corpus, run.settings).steps():
            if step.batch:
                plain.train_step(model, optimizer, *step.batch)
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated() / 1e9
    # getrusage would report this process's parent if that was larger.
    status = Path("/proc/self/status").read_text().split()
    return int(status[status.index("VmHWM:") + 1]) * 1024 / 1e9


def show_memory(report: Report, run: Run, device: torch.device) -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        slow, fast = (
            pool.submit(peak_gigabytes, run, device, ours).result() for ours in (False, True)
        )
    report.say(f"Peak memory on {device}: plain {slow:.2f} GB, ours {fast:.2f} GB")


def show_start_up(report: Report, rounds: int) -> None:
    commands = {
        "import torch": ["-c", "import torch"],
        "01": [str(PACKAGE / "01_cross_entropy.py")],
        "02": [str(PACKAGE / "02_load_data.py")],
        "03 --help": [str(PACKAGE / "03_train.py"), "--help"],
    }
    launch = partial(subprocess.run, check=True, capture_output=True)
    times = race(rounds, *(partial(launch, [sys.executable, *c]) for c in commands.values()))
    report.say(", ".join(f"{name}: {t:.2f} s" for name, t in zip(commands, times, strict=True)))


if __name__ == "__main__":
    with script() as report, TemporaryDirectory() as folder:
        flags = Flags(__doc__).text().device()
        flags.settings("batch_size", "context_length", "emb_dim", "n_layers", "tie_weights")
        flags.add_argument("--rounds", type=int, default=3, help="turns each side takes")
        args = flags.parse_args()
        require(args.rounds >= 1, "--rounds must be at least 1")
        settings, device = settings_from(args), pick_device(args.device)
        corpus = load_corpus(args.text)
        corpus.require_enough_for(settings)
        report.say(f"torch {torch.__version__}, {device}, {torch.get_num_threads()} threads")

        run = Run(Path(folder), corpus, settings)
        times = time_training(run, device, args.rounds)
        times |= time_generation(corpus, settings, args.rounds)
        times |= time_loading(args.text, settings, args.rounds)
        targets = TARGETS if run.is_book and device.type == "cpu" else {}
        rows = [
            (work, f"{slow:.4g}", f"{fast:.4g}", f"{slow / fast:.2f}x", f"{targets.get(work, 1)}x")
            for work, (slow, fast) in times.items()
        ]
        report.table("Seconds", ["Work", "Plain", "Ours", "Ratio", "Required"], rows)
        if sys.platform == "linux":
            show_memory(report, Run(Path(folder), corpus, replace(settings, max_steps=4)), device)
        if run.is_book:
            show_start_up(report, args.rounds)
