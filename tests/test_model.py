import random

from ch05.errors import UserError
from ch05.gpt import GPT, GPTConfig, batch_loss, count_parameters, generate
from ch05.loader import make_loader, make_windows
from ch05.sampling import Decoding
from ch05.text.samples import Sampler, greedy_text

import pytest
import torch
from helpers import V, small_model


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
    assert saved == V * 24


@pytest.mark.parametrize("training", [True, False])
def test_generate_restores_the_mode(training):
    model = small_model().train(training)
    generate(model, torch.tensor([[1]]), 2)
    assert model.training is training


def test_an_input_longer_than_the_context_gets_a_message():
    with pytest.raises(UserError, match="13 tokens .* context_length of 12"):
        small_model()(torch.arange(13)[None])


@pytest.mark.parametrize("seed", range(12))
def test_generate_draws_from_what_the_tables_show_even_past_the_context(seed):
    rng = random.Random(seed)
    model = small_model(seed, context_length=rng.randint(1, 12))
    idx = prompt = torch.randint(V, (rng.randint(1, 3), rng.randint(1, 14)))
    how = Decoding([0, 0.7, 1.5][seed % 3], rng.choice([None, 9]), rng.choice([None, 0.8]))
    generator = torch.Generator().manual_seed(seed)
    for _ in range(16):
        probs = how.probabilities(model(idx[:, -model.cfg.context_length :])[:, -1])
        idx = torch.cat([idx, torch.multinomial(probs, 1, generator=generator)], dim=1)
    assert torch.equal(Sampler(how, seed).extend(model, prompt, 16), idx)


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
    optimizer = torch.optim.AdamW(model.parameters(), lr=4e-4, weight_decay=0.1)
    seen = []
    for _, (x, y) in zip(range(2), loader, strict=False):
        loss = batch_loss(model, x, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seen.append(loss.item())
    assert seen == pytest.approx([10.867, 10.488], abs=0.02)  # with PyTorch's own dropout
    idx = torch.tensor([get_tokenizer().encode("The Time Traveller")])
    ours, plain = (
        function(
            model, idx, 5, temperature=1.0, top_k=10, generator=torch.Generator().manual_seed(1)
        )
        for function in (generate, generate.__wrapped__)
    )
    assert ours.shape == (1, 9) and torch.equal(ours, plain)
