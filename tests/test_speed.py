from ch05.evaluation import accuracy, mean_batch_loss, token_losses
from ch05.gpt import batch_loss, generate
from ch05.speed import (
    devices,
    faster,
    head_loss,
    lazy_logits,
    mode,
    products,
    remembered_rows,
    summary,
)
from ch05.training.dropout import BookDropout

import pytest
import torch
import torch.nn.functional as F
from helpers import V, plainly, small_model


@pytest.fixture(autouse=True)
def slow_paths(monkeypatch):
    monkeypatch.setattr(lazy_logits, "said", set())
    return lazy_logits.said


def loss_and_gradients(function, model, x, y):
    loss = function(model, x, y)
    return [loss, *torch.autograd.grad(0.7 * loss, list(model.parameters()))]


@pytest.mark.parametrize("onednn", {False, products.HAS_ONEDNN})
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(("B", "T"), [(1, 1), (1, 2), (3, 7), (97, 11)])
def test_loss_and_gradients_equal_the_plain_ones(monkeypatch, slow_paths, B, T, tied, onednn):
    monkeypatch.setattr(products, "HAS_ONEDNN", onednn)
    model, (x, y) = small_model(tie_weights=tied), torch.randint(V, (2, B, T))
    ours, plain = (loss_and_gradients(f, model, x, y) for f in (batch_loss, batch_loss.__wrapped__))
    torch.testing.assert_close(ours, plain, atol=2e-5, rtol=1e-4)
    assert not slow_paths


@pytest.mark.parametrize("rows", [1, 2, 3, 200])
@pytest.mark.parametrize("shape", [(1024, 400), (1031, 333), (5, 70_000)])
def test_every_kernel_is_the_same_product(rows, shape):
    x, weight, bias = torch.randn(rows, shape[1]), torch.randn(shape), torch.randn(shape[0])
    for laid_out in (weight, weight.T.contiguous().T, weight.repeat(1, 2)[:, : shape[1]]):
        expected = F.linear(x.double(), weight.double(), bias.double()).float()
        torch.testing.assert_close(
            products.product(x, laid_out, bias), expected, atol=5e-3, rtol=1e-4
        )


@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("tied", [False, True])
def test_equal_rows_are_worked_out_once_and_exactly(monkeypatch, tied, smoothing):
    def loss(model, x, y):
        return F.cross_entropy(model(x).flatten(0, 1), y.flatten(), label_smoothing=smoothing)

    model, (x, y) = small_model(tie_weights=tied), torch.randint(600, (2, 9, 12))
    model.head.weight.data[500:] = torch.randn(24)  # some of which are targets
    rows, real = [], head_loss.loss_and_gradients
    monkeypatch.setattr(
        head_loss, "loss_and_gradients", lambda *a: rows.append(len(a[1])) or real(*a)
    )
    ours, plain = (loss_and_gradients(f, model, x, y) for f in (faster(loss), loss))
    torch.testing.assert_close(ours, plain, atol=2e-5, rtol=1e-4)
    assert rows == [501 + len(y[y >= 500].unique())]
    with torch.no_grad():
        torch.testing.assert_close(faster(loss)(model, x, y), plain[0])


def test_huge_logits_do_not_overflow():
    model, (x, y) = small_model(), torch.randint(V, (2, 4, 12))
    model.head.weight.data *= 1000
    for recording in (True, False):
        with torch.set_grad_enabled(recording):
            torch.testing.assert_close(batch_loss(model, x, y), batch_loss.__wrapped__(model, x, y))


def test_a_target_outside_the_vocabulary_gets_pytorchs_error():
    with pytest.raises(IndexError, match="out of bounds"):
        batch_loss(small_model(), torch.tensor([[1, 2]]), torch.tensor([[2, -1]]))


def test_a_second_backward_pass_and_a_gradient_of_a_gradient():
    x, y = torch.randint(V, (2, 40, 12))
    results = []
    for function in (batch_loss, batch_loss.__wrapped__):
        model = small_model()
        loss = function(model, x, y)
        loss.backward(retain_graph=True)
        grads = torch.autograd.grad(loss, list(model.parameters()), create_graph=True)
        (loss + sum(grad.square().sum() for grad in grads)).backward()
        results.append([parameter.grad for parameter in model.parameters()])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


def test_logits_that_outlive_the_call_do_not_see_later_weights():
    model, (x, y), kept = small_model(), torch.randint(V, (2, 2, 12)), []
    expected = model(x)
    model.register_forward_hook(lambda *call: kept.append(call[-1]))
    batch_loss(model, x, y)
    model.head.weight.data.zero_()
    torch.testing.assert_close(kept[0] + 0, expected)


def test_evaluation_equals_the_plain_one(slow_paths):
    model, (x, y) = small_model(), torch.randint(V, (2, 203, 12))
    y[:100] = model(x[:100]).argmax(-1)
    y[7, :5] = -100
    model.train()
    ours = [measure(model, x, y) for measure in (mean_batch_loss, token_losses, accuracy)]
    with plainly():
        plain = [measure(model, x, y) for measure in (mean_batch_loss, token_losses, accuracy)]
    torch.testing.assert_close(ours, plain, atol=2e-5, rtol=1e-5)
    assert model.training and ours[2] > 0.45 and not slow_paths


def test_generating_works_out_each_position_once(monkeypatch):
    whole_inputs = []
    real = remembered_rows.linear
    monkeypatch.setattr(remembered_rows, "linear", lambda *a: whole_inputs.append(1) or real(*a))
    generate(small_model(), torch.tensor([[1, 2]]), 10)
    assert len(whole_inputs) == 8  # the prompt, through each layer but the head


def summarized_loss(outlier, seed=0):
    """With one unused token set apart from the rest: the loss, the exact one, and if it held."""
    model = small_model(seed)
    model.head.weight.data[100:] *= 0.02
    model.head.weight.data[4000] = outlier * torch.randn(24)
    x, y = torch.randint(100, (2, 200, 12))
    with summary.summarizing_unused_tokens(torch.arange(100), summary.WORTHWHILE + 1):
        loss, held = mean_batch_loss(model, x, y), summary.SUMMARY.get().holds
    return loss, mean_batch_loss(model, x, y), held


@pytest.mark.parametrize("outlier", [0, 1, 3])
def test_the_summary_is_used_only_when_it_is_right(outlier):
    loss, exact, held = summarized_loss(outlier)
    assert loss == pytest.approx(exact, abs=1e-4)
    assert held == (outlier == 0)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("outlier", [0, 0.5, 0.7, 1, 3])
def test_no_outlier_gets_an_error_past_the_summarys_check(outlier, seed):
    loss, exact, held = summarized_loss(outlier, seed)
    assert loss == pytest.approx(exact, abs=1e-4)
    assert held or outlier  # with one it may hold too, so long as the loss is right


def test_the_summary_holds_while_all_hidden_states_are_alike():
    """As in the first steps of training, when its errors would add up rather than cancel."""
    hidden, weight = 1 + 0.01 * torch.randn(300, 24), 0.05 * torch.randn(V, 24).exp()
    shift, summarized = torch.zeros(300), summary.Summary(torch.arange(100))
    totals = summarized.log_totals(hidden, weight, shift)
    assert summarized.holds and summarized.centered
    torch.testing.assert_close(totals, (hidden @ weight.T).logsumexp(dim=1), atol=2e-5, rtol=0)


def test_the_tiles_need_no_shift_by_the_largest_logit():
    """GPT-2's logits lie around -100, where exp alone would give zero."""
    hidden, weight = torch.randn(9, 8), torch.randn(V, 8)
    hidden[:, 0], weight[:, 0] = 1, -120
    targets = torch.randint(V, (9,))
    loss = head_loss.loss_and_gradients(hidden, weight, targets)[0]
    torch.testing.assert_close(loss, F.cross_entropy(hidden @ weight.T, targets))


def test_the_gradient_of_logits_that_were_kept():
    x, y = torch.randint(V, (2, 4, 12))
    gradients = []
    for function in (batch_loss, batch_loss.__wrapped__):
        model, kept = small_model(), []
        model.register_forward_hook(lambda *call, kept=kept: kept.append(call[-1]))
        loss = function(model, x, y)
        kept[0].retain_grad()
        loss.backward()
        gradients.append([kept[0].grad, model.head.weight.grad])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("missing", range(len(devices.PRIVATE_PARTS)))
def test_without_a_private_part_of_torch_the_plain_code_runs(monkeypatch, missing):
    parts = list(devices.PRIVATE_PARTS)
    parts[missing] = object(), parts[missing][1]
    monkeypatch.setattr(devices, "PRIVATE_PARTS", parts)
    monkeypatch.setattr(mode, "Faster", None)
    monkeypatch.delattr(torch._C, "_current_graph_task_id")
    BookDropout(model := small_model().train(), seed=1)
    assert batch_loss(model, *torch.randint(V, (2, 4, 12))).isfinite()
