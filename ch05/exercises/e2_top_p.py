"""Top-p sampling.

Keep the smallest set of likeliest tokens whose probabilities add up to at least p, and set every
other logit to -inf. Each row is on its own, and the tokens stay in their places.

Then count what it keeps of a trained model: python ch05/exercises/e2_top_p.py [RUN]
Or, in sampling.py, put `from ch05.exercises.e2_top_p import keep_top_p` in place of its own.
"""

import sys

import torch
from torch import Tensor


def keep_top_p(logits: Tensor, p: float) -> Tensor:
    """`logits` is (B, V)."""
    raise NotImplementedError  # yours to write


if __name__ == "__main__":
    # Imported here, so that sampling.py can import this file.
    from ch05.evaluation import next_logits
    from ch05.exercises.check import trained_model
    from ch05.files.tokenizer import encode

    with trained_model(*sys.argv[1:2]) as model:
        for prompt in ("said the Time", "I saw a"):
            kept = keep_top_p(next_logits(model, encode(prompt))[None], 0.9).isfinite().sum()
            print(f'After "{prompt}", top-p 0.9 keeps {kept:,} tokens')
