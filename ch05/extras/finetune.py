"""Can a model write well in one book's style? GPT-2, trained on by the chapter's own loop.

    python ch05/extras/finetune.py
    python ch05/extras/finetune.py --text my_book.txt --export my-gpt2

It resumes, stops early and is read by step 5 as any run is. It needs 5 GB of memory.
"""

from pathlib import Path

from ch05.errors import require
from ch05.evaluation import token_losses
from ch05.extras.export import export, require_room
from ch05.extras.parts.vocabulary import spellings
from ch05.gpt import GPTConfig
from ch05.models.pretrained import load_gpt2
from ch05.sampling import Decoding
from ch05.show import Flags, Report, pick_device, script, settings_from
from ch05.storage import Run, chapter, open_run
from ch05.storage.code import present_code
from ch05.text import Corpus, Sampler, load_corpus

import torch

SETTINGS = "seed epochs max_steps patience batch_size lr weight_decay dropout context_length"
SAMPLER = Sampler(Decoding(0.8, top_p=0.95))


def show_the_gain(report: Report, run: Run, device: torch.device) -> None:
    """GPT-2 expects no line breaks in mid-sentence. How much of the gain is only that?"""
    x, y = run.validation_windows
    models = {"GPT-2": load_gpt2(), "Fine-tuned": run.model_with("best")}
    before, after = (token_losses(model.to(device), x, y) for model in models.values())
    is_break = torch.tensor(["\n" in text for text in spellings()])
    kinds = {
        "Line breaks": is_break[y],
        "First in a line": is_break[x] & ~is_break[y],
        "All others": ~is_break[x] & ~is_break[y],
        "All": torch.ones_like(is_break[y]),
    }
    gain, rows = before - after, []
    for kind, where in kinds.items():
        if where.any():
            losses = (f"{side[where].mean():.3f}" for side in (before, after))
            share = f"{gain[where].sum() / gain.sum():.0%}" if run.best.step else "no gain"
            rows.append((kind, f"{where.sum():,}", *losses, share))
    report.table("Validation loss", ["Tokens", "Count", *models, "Share of the gain"], rows)
    for name, model in models.items():
        report.heading(f"{name}, {SAMPLER}")
        report.say(SAMPLER.text(model, run.corpus.prompt, 60))


if __name__ == "__main__":
    with script() as report:
        flags = Flags(__doc__, preset="gpt2").text().settings(*SETTINGS.split()).device().output()
        flags.add_argument("--export", type=Path, metavar="DIR", help="save it for `transformers`")
        meaning = "for choosing settings: validate on the last tenth of the training tokens"
        flags.add_argument("--tune", action="store_true", help=meaning)
        args = flags.parse_args()
        settings, device = settings_from(args), pick_device(args.device)
        limit = GPTConfig.context_length
        require(0 < settings.context_length <= limit, f"--context-length must be from 1 to {limit}")
        report.code = present_code("ch05/extras/finetune.py")
        corpus = load_corpus(args.text, args.encoding)
        if args.tune:
            corpus = Corpus(f"tuning on {corpus.name}", corpus.train)
        if args.export:
            require_room(args.export)
        with open_run(corpus, settings, args.run, args.restart, report.code) as run:
            chapter().main(report, run, device)
            run.final_weights, run.resume = {}, {}  # make room
            show_the_gain(report, run, device)
            if args.export:
                export(run.model_with("best"), args.export)
                report.say(f"\nExported to {args.export}")
            report.note('\nNext: python ch05/05_decoding.py --run last --prompt "I"')
