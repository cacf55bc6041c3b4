import plain
import pytest
import torch
from helpers import small_model

from ch05 import head_loss, quick_loss
from ch05.evaluation import accuracy, mean_loss
from ch05.gpt import batch_loss


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    ("B", "T", "V", "tile"),
    [(1, 1, 2, (8, 8)), (3, 7, 101, (8, 16)), (5, 11, 33, (54, 32)), (97, 11, 1537, None)],
)
def test_loss_and_gradients_equal_the_plain_ones(monkeypatch, B, T, V, tile, tied):
    monkeypatch.setattr(head_loss, "CPU_TILE", tile or head_loss.CPU_TILE)
    model = small_model(vocab_size=V, tie_weights=tied)
    x, y = torch.randint(V, (2, B, T))
    results = []
    for function in (batch_loss, head_loss.fast_batch_loss):
        loss = function(model, x, y)
        results.append([loss, *torch.autograd.grad(0.7 * loss, list(model.parameters()))])
    torch.testing.assert_close(*results)


def test_huge_logits_do_not_overflow():
    model = small_model(vocab_size=2000)
    model.head.weight.data *= 1000
    x, y = torch.randint(2000, (2, 4, 12))
    torch.testing.assert_close(head_loss.fast_batch_loss(model, x, y), batch_loss(model, x, y))


def test_evaluation_equals_the_plain_one():
    model = small_model().train()
    x, y = torch.randint(101, (2, 203, 12))
    assert mean_loss(model, x, y) == pytest.approx(plain.mean_loss(model, [(x, y)]), abs=1e-5)
    assert model.training
    y[:100] = model.eval()(x[:100]).argmax(-1)
    assert accuracy(model, x, y) == (model(x).argmax(-1) == y).float().mean().item()


@pytest.mark.parametrize("outlier", [0, 1, 3, 30])
def test_the_summary_is_used_only_when_it_is_right(monkeypatch, outlier):
    model = small_model(vocab_size=5000)
    model.head.weight.data[100:] *= 0.1
    model.head.weight.data[4000] = outlier * torch.randn(24)
    x, y = torch.randint(100, (2, 40, 12))
    exact_windows = []

    def counting(model, x, y):
        exact_windows.append(len(x))
        return mean_loss(model, x, y)

    monkeypatch.setattr(quick_loss, "mean_loss", counting)
    loss = quick_loss.quick_loss(model, x, y, torch.arange(100))
    assert loss == pytest.approx(mean_loss(model, x, y), abs=0.001)
    assert exact_windows == ([4, 40] if outlier >= 3 else [4])
