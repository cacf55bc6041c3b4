import random

import plain
import pytest
import torch
from helpers import small_model

from ch05.gpt import GPT, GPTConfig, batch_loss, count_parameters, generate
from ch05.kv_cache import CachedGPT
from ch05.loader import make_loader, make_windows
from ch05.samples import BOOK_DRAWS, generate_together, greedy_text


def test_no_token_sees_a_later_one():
    model, idx = small_model(), torch.arange(12)[None]
    changed = idx.clone()
    changed[0, 7] = 99
    before, after = model(idx)[0], model(changed)[0]
    assert torch.equal(before[:7], after[:7])
    assert (before[7:] != after[7:]).any(dim=-1).all()


def test_chapter_4s_untrained_model():
    torch.manual_seed(123)
    model = GPT(GPTConfig())
    assert count_parameters(model) == 163_037_184
    expected = "Attention is retrospective programmer programmer programmer"
    assert greedy_text(model, "Attention is", 4) == expected


def test_tying_saves_one_vocabulary_matrix():
    saved = count_parameters(small_model()) - count_parameters(small_model(tie_weights=True))
    assert saved == 101 * 24


@pytest.mark.parametrize("training", [True, False])
def test_generate_restores_the_mode(training):
    model = small_model().train(training)
    generate(model, torch.tensor([[1]]), 2)
    assert model.training is training


@pytest.mark.parametrize("seed", range(15))
def test_the_cache_equals_recomputing_even_past_the_context(seed):
    rng = random.Random(seed)
    context = rng.randint(1, 12)
    model = small_model(seed, context_length=context, vocab_size=rng.randint(5, 200))
    prompt = torch.randint(5, (rng.randint(1, 3), rng.randint(1, 14)))
    expected = plain.generate(model, prompt, 16)
    assert torch.equal(generate(model, prompt, 16), expected)
    cached = CachedGPT(model)
    for end in range(prompt.shape[1], expected.shape[1]):
        idx = expected[:, :end]
        torch.testing.assert_close(cached.next_logits(idx), model(idx[:, -context:])[:, -1])


def test_samples_drawn_together_equal_those_drawn_alone():
    model, prompt = small_model(), torch.tensor([3, 1, 4])
    for draw, row in zip(BOOK_DRAWS, generate_together(model, prompt, BOOK_DRAWS, 20), strict=True):
        for function in (plain.generate, generate):
            how, generator = draw.decoding, torch.Generator().manual_seed(draw.seed)
            alone = function(model, prompt[None], 20, how.temperature, how.top_k, generator)
            assert torch.equal(row, alone[0])


@pytest.mark.parametrize("seed", range(20))
def test_windows_tile_the_text_and_targets_are_shifted_by_one(seed):
    rng = random.Random(seed)
    length = rng.randint(1, 20)
    ids = list(range(rng.randint(length + 1, 200)))
    x, y = make_windows(ids, length)
    assert x.flatten().tolist() == ids[: (len(ids) - 1) // length * length]
    assert torch.equal(y, x + 1)
    size = rng.randint(1, 5)
    assert len(make_loader(ids, length, size, shuffle=True)) == len(x) // size
    assert torch.equal(torch.cat([batch for batch, _ in make_loader(ids, length, size)]), x)


def test_the_chapters_listings(novel):
    from ch05.loader import get_tokenizer, load_book

    ids = get_tokenizer().encode(load_book("data/pg35.txt"))
    split = int(0.9 * len(ids))
    loader = make_loader(ids[:split], context_length=128, batch_size=16, shuffle=True, seed=123)
    val_loader = make_loader(ids[split:], context_length=128, batch_size=16, shuffle=False)
    assert (len(ids), len(loader), len(val_loader.dataset)) == (45_259, 19, 35)
    torch.manual_seed(123)
    model = GPT(GPTConfig(context_length=128, emb_dim=256, n_layers=4, n_heads=4, dropout=0.1))
    x, y = next(iter(loader))
    assert batch_loss(model, x[:2], y[:2]).item() == pytest.approx(10.87, abs=0.1)
