"""Top-p sampling.

Keep the smallest set of likeliest tokens whose probabilities add up to at least p, and set every
other logit to -inf. Each row is on its own, and the tokens stay in their places.

Then count what it keeps of a trained model: python ch05/exercises/e2_top_p.py [RUN]
"""

import sys

from ch05.evaluation import next_logits
from ch05.files.tokenizer import encode
from ch05.training import load_model

from torch import Tensor


def keep_top_p(logits: Tensor, p: float) -> Tensor:
    """`logits` is (B, V)."""
    raise NotImplementedError  # yours to write


if __name__ == "__main__":
    model = load_model(sys.argv[1] if sys.argv[1:] else None)
    for prompt in ("said the Time", "I saw a"):
        kept = keep_top_p(next_logits(model, encode(prompt))[None], 0.9).isfinite().sum()
        print(f'After "{prompt}", top-p 0.9 keeps {kept:,} tokens')
