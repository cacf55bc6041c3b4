import random
import re
from dataclasses import replace

import pytest
import torch
from helpers import run_script, small_model
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import save_file

from ch05.evaluation import mean_loss
from ch05.extras import in_context, laws, pretrained, recipe, scaling
from ch05.extras.counts import KneserNey, repeats
from ch05.extras.mixing import fit_weights, loss_of, mix
from ch05.extras.network import Column, Hints
from ch05.gpt import count_parameters
from ch05.hub import REPOSITORY
from ch05.loader import make_windows
from ch05.tokenizer import decode, encode

QUICK = "--text", "sample", "--device", "cpu", "--effort", "0.001"
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def network(sample):
    *_, (_, model) = recipe.train(sample.train, recipe.BEST.but(steps=10, emb_dim=16), CPU)
    return model


@pytest.fixture
def tiny_gpt2(monkeypatch):
    model = small_model(vocab_size=50257, context_length=128)
    monkeypatch.setattr(pretrained, "load_gpt2", lambda: model)


def test_every_predictor_sums_to_one_and_sees_no_later_token(sample, network):
    *_, (_, bare) = recipe.train(sample.train, recipe.BEST.but(steps=1, hints=Hints()), CPU)
    parts = [network.predict, KneserNey(sample.train).predict, repeats]
    window = sample.val[:60]
    changed = torch.cat([window[:30], sample.val[100:130]])
    for predict in [*parts, bare.predict, KneserNey(sample.train, 2).predict]:
        probs = predict(window)
        assert probs.shape == (60, 50257) and probs.min() >= 0
        assert probs.double().sum(-1).tolist() == pytest.approx([1] * 60, abs=1e-5)
        torch.testing.assert_close(predict(changed)[:30], probs[:30])
    mixed = mix(parts, fit_weights(parts, *make_windows(sample.val, 128)))(window)
    assert mixed.min() > 0
    assert mixed.double().sum(-1).tolist() == pytest.approx([1] * 60, abs=1e-5)


def test_the_networks_quick_loss_is_that_of_its_distribution(sample, network):
    windows = make_windows(sample.val, 128)
    assert network.loss(*windows) == pytest.approx(loss_of(network.predict, *windows), abs=1e-4)


def test_the_column_counts_from_the_last_line_break():
    column = Column(4)
    column.embedding = torch.nn.Identity()
    assert column(encode("the end\nof a line")[None]).tolist() == [[81, 81, 0, 2, 4, 9]]


def test_kneser_ney_by_hand():
    # 1 is followed by 2 twice and by 3 once. 2 ends one of the four different bigrams.
    probs = KneserNey(torch.tensor([1, 2, 1, 2, 1, 3, 1]), order=2).predict(torch.tensor([1]))
    unigram = 0.25 / 4 + 0.75 * 3 / 4 / 50257
    assert probs[0, 2].item() == pytest.approx(1.25 / 3 + 0.75 * 2 / 3 * unigram)


def test_the_trigram_on_the_novel(novel):
    loss = loss_of(KneserNey(novel.train).predict, *make_windows(novel.val, 128))
    assert loss == pytest.approx(5.426, abs=0.002)


def test_defenses_keeps_its_rows(monkeypatch, tmp_path):
    command = "ch05/extras/defenses.py", *QUICK, "--more-text", "sample"
    first = run_script(*command)
    assert first.code == 0 and "+ more data" in first.out and list(tmp_path.rglob("defenses.png"))
    monkeypatch.setattr(recipe, "train_step", None)
    assert run_script(*command) == first


def test_best_recipe_ends_with_its_two_losses():
    code, out = run_script("ch05/extras/best_recipe.py", *QUICK)
    found = re.search(r"\nnetwork: ([\d.]+)\nmixture: ([\d.]+)\n$", out)
    assert code == 0 and float(found[2]) < float(found[1]) < 11


def test_the_best_recipe_does_not_look_at_the_validation_text(sample, monkeypatch):
    from ch05.extras import experiment

    backwards = replace(sample, ids=torch.cat([sample.train, sample.val.flip(0)]))
    outputs = []
    for corpus in (sample, backwards):
        monkeypatch.setattr(experiment, "load_corpus", lambda sources, corpus=corpus: corpus)
        outputs.append(run_script("ch05/extras/best_recipe.py", *QUICK).out.split("\ntrigram: "))
    assert outputs[0][0] == outputs[1][0] and outputs[0][1] != outputs[1][1]


def test_ablation():
    code, out = run_script("ch05/extras/ablation.py", *QUICK, "--seeds", 1)
    assert code == 0 and re.search(r"The column hint +\d", out)


def test_gpt2s_layout_loads(tmp_path):
    shapes = {"wte.weight": (50257, 64), "wpe.weight": (9, 64)}
    for name, shape in {
        "ln_f": (64,),
        "h.0.ln_1": (64,),
        "h.0.ln_2": (64,),
        "h.0.attn.c_attn": (64, 192),
        "h.0.attn.c_proj": (64, 64),
        "h.0.mlp.c_fc": (64, 256),
        "h.0.mlp.c_proj": (256, 64),
    }.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    theirs = {name: torch.randn(shape) for name, shape in shapes.items()}
    save_file(theirs, tmp_path / "model.safetensors")
    model = pretrained.from_safetensors(tmp_path / "model.safetensors")
    assert torch.equal(model.blocks[0].attention.out.weight, theirs["h.0.attn.c_proj.weight"].T)
    assert model.head.weight is model.token_embedding.weight


def test_the_real_gpt2(novel):
    if not try_to_load_from_cache(REPOSITORY, "model.safetensors"):
        pytest.skip("needs GPT-2's weights: run ch05/extras/gpt2.py once")
    model = pretrained.load_gpt2()
    assert count_parameters(model) == 124_439_808
    assert mean_loss(model, *make_windows(novel.val, 128)) == pytest.approx(4.218, abs=0.002)


def test_gpt2_script(trained, tiny_gpt2):
    code, out = run_script("ch05/extras/gpt2.py", "--run", trained)
    assert code == 0 and out.count("Tide") >= 14


def test_in_context_script(trained, tiny_gpt2):
    code, out = run_script("ch05/extras/in_context.py", "--run", trained, "--trials", 4)
    assert code == 0 and "Third" in out and (trained / "in_context.png").exists()


@pytest.mark.parametrize("seed", range(10))
def test_a_few_shot_question_is_never_among_its_examples(seed):
    lines = in_context.make_task(random.Random(seed)).view(17, 4)
    assert len(lines[:, 0].unique()) == 17 and decode(lines[:, 1]) == ":" * 17


def test_the_laws():
    assert laws.training_flops(174.6e9, 300e9) == pytest.approx(3.14e23, rel=0.002)
    assert laws.entry_loss(174.6e9, 300e9) == pytest.approx(6.63, abs=0.005)
    assert laws.hoffmann_loss(174.6e9, 300e9) == pytest.approx(2.00, abs=0.005)
    n, d = laws.compute_optimal(1e21)
    assert laws.training_flops(n, d) == pytest.approx(1e21)
    assert all(laws.hoffmann_loss(n, d) < laws.hoffmann_loss(n * f, d / f) for f in (0.99, 1.01))
    assert scaling.fit_power_law({n: 9 * n**-0.1 for n in (5, 50, 99)}) == pytest.approx((9, -0.1))


def test_scaling_script(tiny_gpt2, tmp_path):
    code, out = run_script("ch05/extras/scaling.py", *QUICK, "--more-text", "sample")
    assert code == 0 and "Fit: loss =" in out and list(tmp_path.rglob("scaling.png"))
