"""The sides of the benchmark. Each lives in a process of its own, so it has its own allocator.

All run the chapter's loop from 03_train.py. `CH05_PLAIN=1` makes a side plain.
"""

import inspect
import time
from collections.abc import Callable
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

from ch05.files.tokenizer import encode
from ch05.gpt import GPT, Attention, batch_loss, evaluating, generate
from ch05.loader import make_loader
from ch05.models.pretrained import load_gpt2
from ch05.speed.devices import batch_device
from ch05.speed.products import product
from ch05.storage import Run
from ch05.storage.history import Evaluation
from ch05.text import BOOK_SAMPLERS
from ch05.training import BookDropout, Schedule
from ch05.training.autosave import SAVE_WITHIN_SECONDS
from ch05.training.state import state_of

import torch
import torch.nn.functional as F
from torch import Tensor

chapter: Any = import_module("ch05.03_train")
STEPS_IN_A_TURN = 5


def fused_attention(self: Attention, x: Tensor) -> Tensor:
    parts = self.qkv(x).unflatten(-1, (3, self.n_heads, -1)).permute(2, 0, 3, 1, 4)
    p = self.dropout.p if self.training else 0.0
    mixed = F.scaled_dot_product_attention(*parts, dropout_p=p, is_causal=True)  # type: ignore[misc]
    return self.out(mixed.transpose(1, 2).flatten(2))


class Contestant:
    def __init__(self, kind: str, run: Run, device: torch.device) -> None:
        self.kind, self.run, self.device = kind, run, device
        settings, corpus = run.settings, run.corpus
        self.model = chapter.new_model(settings).to(device)
        if settings.zero_unused:
            chapter.zero_unused_rows(self.model, corpus.train)
        self.optimizer = chapter.make_optimizer(self.model, settings)
        self.loss = batch_loss
        if kind == "ours":
            BookDropout(self.model, settings.seed)
        if kind == "compiled":
            Attention.forward = fused_attention  # type: ignore[method-assign]
            self.loss = chapter.batch_loss = torch.compile(
                inspect.unwrap(batch_loss), dynamic=False
            )
            self.optimizer = torch.optim.AdamW(
                self.model.parameters(), settings.lr, weight_decay=settings.weight_decay, fused=True
            )
        shape = settings.context_length, settings.batch_size
        loader = make_loader(corpus.train.to(batch_device(device)), *shape, shuffle=True)
        self.schedule = Schedule(run, loader)
        self.steps = chapter.training_steps(self.model, self.optimizer, loader, 1_000_000)
        self.writers: dict[str, GPT] = {}

    def warm_up(self) -> None:
        """Compiling is left out of the times."""
        self.training()
        self.evaluation(batches=1)

    def training(self) -> None:
        for _ in islice(self.steps, STEPS_IN_A_TURN):
            pass

    def evaluation(self, batches: int | None = None) -> None:
        if self.kind == "ours":
            self.schedule.losses(self.model, 1)
            return
        size = self.run.settings.batch_size
        for windows in (self.schedule.windows_to_measure(1), self.schedule.val_windows):
            pairs = list(zip(*(side.to(self.device).split(size) for side in windows), strict=True))
            with evaluating(self.model):
                chosen = pairs[:batches] + pairs[-1:] if batches else pairs
                sum(self.loss(self.model, x.clone(), y.clone()) for x, y in chosen).item()  # type: ignore[union-attr]

    def keeping(self) -> None:
        self.run.keep_as_best(self.model, 0)

    def saving(self) -> None:
        run = self.run
        run.history, run.final_weights = [Evaluation(0, 0, 0, 0, 0, 0)], self.model.state_dict()
        run.resume = {"objects": {"optimizer": state_of(self.optimizer)}}
        run.save()

    def whole_run(self, step: float, evaluation: float, keep: float = 0, save: float = 0) -> float:
        """All sides measure equally often. The baselines, like the printed loop, save nothing."""
        total, interval = self.schedule.total, self.schedule.interval
        seconds = total * step + (1 + -(-total // interval)) * (evaluation + keep)
        return seconds + (1 + seconds // SAVE_WITHIN_SECONDS) * save

    def writer(self, name: str) -> GPT:
        if name not in self.writers:  # on the CPU, where step 5 samples
            self.writers[name] = load_gpt2() if name == "gpt2" else GPT(self.model.cfg)
        return self.writers[name]

    def greedy(self, name: str = "ours", tokens: int = 40) -> None:
        generate(self.writer(name), encode(self.run.corpus.prompt)[None], tokens)

    def gpt2(self) -> None:
        self.greedy("gpt2", 60)

    def samples(self) -> None:
        for sampler in BOOK_SAMPLERS:
            sampler.text(self.writer("ours"), self.run.corpus.prompt)

    def products(self) -> tuple[float, dict[str, float]]:
        """A step's matrix products in FLOPs, and each kernel's best rate."""
        cfg, size = self.model.cfg, self.run.settings.batch_size
        per_block = 12 * cfg.emb_dim + 2 * cfg.context_length
        flops = (
            6
            * size
            * cfg.context_length
            * cfg.emb_dim
            * (cfg.vocab_size + cfg.n_layers * per_block)
        )
        kernels: dict[str, Callable[..., Tensor]] = {"F.linear": F.linear, "ours": product}
        rates = dict.fromkeys(kernels, 0.0)
        for rows, inner in ((1024, 256), (2048, 2048)):
            x = torch.randn(rows, inner, device=self.device)
            for name, kernel in kernels.items():
                laps = sorted(self.seconds(kernel, x, x) for _ in range(11))
                rates[name] = max(rates[name], 2 * rows * rows * inner / laps[5])
        return flops, rates

    def peak_gigabytes(self) -> float:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated() / 1e9
        status = Path("/proc/self/status")  # getrusage would report a larger parent's
        words = status.read_text().split() if status.exists() else ["VmHWM:", "nan"]
        return float(words[words.index("VmHWM:") + 1]) * 1024 / 1e9

    def seconds(self, work: str | Callable[..., object], *arguments: object) -> float:
        began = time.perf_counter()
        (getattr(self, work) if isinstance(work, str) else work)(*arguments)
        if self.device.type != "cpu":
            torch.accelerator.synchronize()
        return (time.perf_counter() - began) / (STEPS_IN_A_TURN if work == "training" else 1)


this_process: list[Contestant] = []


def enter(kind: str, run: Run, device: torch.device) -> None:
    this_process.append(Contestant(kind, run, device))


def ask(method: str, *arguments: object) -> Any:
    return getattr(this_process[0], method)(*arguments)
