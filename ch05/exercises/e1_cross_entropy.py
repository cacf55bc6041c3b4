"""Cross-entropy by hand.

Return the mean over the rows of -log(softmax(row)[target]), with no softmax, log_softmax,
logsumexp or cross_entropy from torch. It must survive logits of 1,000.

Then score a trained model with it: python ch05/exercises/e1_cross_entropy.py [RUN]
Or train with it: in `batch_loss` (gpt.py), put `cross_entropy` for `F.cross_entropy`.
"""

import sys

import torch
from torch import Tensor


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """`logits` is (N, V) and `targets` is (N)."""
    raise NotImplementedError  # yours to write


if __name__ == "__main__":
    # Imported here, so that gpt.py can import this file.
    from ch05.exercises.check import trained_model
    from ch05.files.tokenizer import encode

    with trained_model(*sys.argv[1:2]) as model:
        for text in ("I looked at the Time Machine.", "Machine Time the at looked I."):
            ids = encode(text)
            print(f"{cross_entropy(model(ids[None, :-1])[0], ids[1:]):.2f}  {text}")
