import math
import random

from ch05.errors import UserError
from ch05.sampling import Decoding

import pytest
import torch

LOGITS = torch.tensor([0.5, 0.3, 0.15, 0.05]).log()


def kept(**settings):
    return int((Decoding(1.0, **settings).probabilities(LOGITS) > 0).sum())


def test_temperature():
    probs = Decoding(0.5).probabilities(torch.tensor([2.0, 1.0, 0.1]))
    assert probs.tolist() == pytest.approx([0.8638, 0.1169, 0.0193], abs=5e-5)


@pytest.mark.parametrize("temperature", [0, 1e-38, 1e-300, 1e-5])
def test_a_tiny_temperature_is_greedy(temperature):
    assert Decoding(temperature).probabilities(LOGITS * 30).tolist() == [1, 0, 0, 0]


def test_top_k():
    assert [kept(top_k=k) for k in (1, 2, 4, 10**30)] == [1, 2, 4, 4]


def test_top_p():
    assert [kept(top_p=p) for p in (1e-300, 0.5, 0.6, 0.8, 0.81, 1)] == [1, 1, 2, 2, 3, 4]


@pytest.mark.parametrize(
    ("name", "value"),
    [("temperature", bad) for bad in (-1, math.nan, math.inf)]
    + [("top_k", bad) for bad in (0, -1)]
    + [("top_p", bad) for bad in (0, 1.1, math.nan)],
)
def test_nonsense_is_refused_by_name(name, value):
    with pytest.raises(UserError, match=name):
        Decoding(**{name: value})


@pytest.mark.parametrize("seed", range(20))
def test_filters_keep_the_likeliest_tokens_in_proportion(seed):
    rng = random.Random(seed)
    logits = 3 * torch.randn(3, 50, generator=torch.Generator().manual_seed(seed))
    temperature, k, p = rng.uniform(0.5, 2), rng.randint(1, 49), rng.uniform(0.05, 0.99)
    full = (logits / temperature).softmax(-1)
    by_k = Decoding(temperature, top_k=k).probabilities(logits)
    by_p = Decoding(temperature, top_p=p).probabilities(logits)
    for probs in (by_k, by_p):
        survivors = full * (probs > 0)
        torch.testing.assert_close(probs, survivors / survivors.sum(-1, keepdim=True))
        for row, keep in zip(full, probs > 0, strict=True):
            assert row[keep].min() >= row[~keep].max()
    assert (by_k > 0).sum(-1).tolist() == [k] * 3
    for row, keep in zip(full, by_p > 0, strict=True):
        assert row[keep].sum() - row[keep].min() < p <= row[keep].sum()
