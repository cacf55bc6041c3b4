import random
import re
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

from ch05.evaluation import cross_entropy, mean_batch_loss
from ch05.experiments.workers import Job, kept, run_all
from ch05.extras import in_context, scaling
from ch05.extras.export import export
from ch05.extras.parts import experiment, laws, recipe
from ch05.extras.parts.mixing import Mixture, Repeats, fit_weights
from ch05.extras.parts.network import Column, Hints
from ch05.extras.parts.wrapping import wrappings
from ch05.files.hub import REPOSITORY
from ch05.files.tokenizer import decode, encode
from ch05.gpt import count_parameters
from ch05.loader import make_windows
from ch05.models import pretrained
from ch05.models.counts import KneserNey
from ch05.settings import Settings
from ch05.show.terminal import printable
from ch05.storage.code import present_sources
from ch05.storage.probe import chapter
from ch05.text.samples import greedy_text
from ch05.training import load_model

import pytest
import torch
from helpers import losses, refusal, run_script, small_model
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import save_file

QUICK = "--text", "sample", "--device", "cpu", "--effort", "0.001"
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def network(sample):
    *_, (_, model) = recipe.train(sample.train, recipe.BEST.but(steps=10, emb_dim=16), CPU)
    return model


def test_every_predictor_sums_to_one_and_sees_no_later_token(sample, network):
    *_, (_, bare) = recipe.train(sample.train, recipe.BEST.but(steps=1, hints=Hints()), CPU)
    parts = [network, KneserNey(sample.train), Repeats()]
    mixed = Mixture(parts, fit_weights(parts, *make_windows(sample.val, 128)))
    x, y = make_windows(sample.train[:61], 60)
    for predictor in [*parts, mixed, bare, KneserNey(sample.train, 2), KneserNey(sample.train, 1)]:
        scored = predictor.probabilities(x, y)[0]
        for end in (1, 2, 3, 30, 60):
            probs = predictor.next_token(x[0, :end])
            assert probs.shape == (50257,) and probs.min() >= 0
            assert probs.double().sum().item() == pytest.approx(1, abs=1e-5)
            assert scored[end - 1].item() == pytest.approx(probs[y[0, end - 1]].item(), rel=1e-4)
    assert mixed.next_token(x[0]).min() > 0


def test_the_column_counts_from_the_last_line_break():
    column = Column(4)
    column.embedding = torch.nn.Identity()
    assert column(encode("the end\nof a line")[None]).tolist() == [[81, 81, 0, 2, 4, 9]]


def test_kneser_ney_by_hand():
    # 1 is followed by 2 twice and by 3 once. 2 ends one of the four different bigrams.
    probs = KneserNey(torch.tensor([1, 2, 1, 2, 1, 3, 1]), order=2).next_token(torch.tensor([1]))
    unigram = 0.25 / 4 + 0.75 * 3 / 4 / 50257
    assert probs[2].item() == pytest.approx(1.25 / 3 + 0.75 * 2 / 3 * unigram)


def test_the_trigram_on_the_novel(novel):
    loss = KneserNey(novel.train).loss(*make_windows(novel.val, 128))
    assert loss == pytest.approx(5.426, abs=0.002)


def test_defenses_keeps_its_rows_and_mends_a_damaged_one(monkeypatch, tmp_path, more_text):
    command = "ch05/extras/defenses.py", *QUICK, *more_text
    first = run_script(*command)
    assert first.code == 0 and "+ more data" in first.out and list(tmp_path.rglob("defenses.png"))
    next(tmp_path.rglob("results/*.json")).write_bytes(b"")
    assert run_script(*command) == first
    monkeypatch.setattr(recipe, "train", None)
    assert run_script(*command) == first


@pytest.mark.parametrize("script", ["defenses", "scaling"])
def test_no_extra_trains_on_held_out_text(script, sample, monkeypatch, tiny_gpt2, more_text):
    trained_on = []

    def record(ids, *others):
        trained_on.append(decode(ids))
        return [(5.0, 1)]

    monkeypatch.setattr(experiment, "curve", record)
    code, out = run_script(f"ch05/extras/{script}.py", *QUICK, *more_text, "sample")
    assert code == 0 and "repeat" in out and max(map(len, trained_on)) > len(sample.text)
    assert not any(decode(sample.val[100:130]) in text for text in trained_on)


def test_jobs_side_by_side_give_what_they_give_alone(sample, tmp_path):
    small, windows = recipe.BEST.but(steps=4, emb_dim=16), make_windows(sample.val, 128)
    results = []
    for sources in (None, present_sources()):
        works = (
            partial(recipe.curve, sample.train, small.but(seed=n), windows, CPU) for n in (1, 2)
        )
        jobs = [Job(tmp_path / f"{n}.json", 4, work, sources) for n, work in enumerate(works)]
        report = Mock(progress=Mock(return_value=nullcontext(stepped := Mock())))
        run_all(report, jobs)
        results.append([kept(job.file) for job in jobs])
        assert report.progress.call_args.args == (len(stepped.mock_calls),) == (8,)
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)
    assert results[0][0] != results[0][1]


def test_wrapping_afresh_changes_only_where_lines_break(sample):
    first, *others = map(decode, wrappings(sample.ids, 4, seed=1))
    assert first == sample.text and len({first, *others}) == 4
    for text in others:
        assert [p.split() for p in text.split("\n\n")] == [p.split() for p in first.split("\n\n")]
        assert max(map(len, text.split("\n"))) <= max(map(len, first.split("\n")))
    unwrapped = re.sub(r"(?<!\n)\n(?!\n)", " ", sample.text)
    verse = re.sub(r"([,.]) ", r"\1\n", unwrapped)
    assert [len(wrappings(encode(text), 4, seed=1)) for text in (unwrapped, verse, "a")] == [1] * 3


def test_any_run_of_the_unedited_model_is_exported(trained, checkout, tmp_path):
    command = "ch05/extras/export.py", tmp_path / "out", "--run"
    assert run_script(*command, trained).code == run_script(*command, trained).code == 0
    checkout.edit(
        "gpt.py", "x = x + self.dropout(self.attention", "x = self.dropout(self.attention"
    )
    checkout.train("--max-steps", 2)
    assert "cannot be exported" in checkout.python(*command, "last").stderr


def test_best_recipe_ends_with_its_two_losses():
    code, out = run_script("ch05/extras/best_recipe.py", *QUICK)
    found = re.search(r"\nnetwork: ([\d.]+)\nmixture: ([\d.]+)\n$", out)
    assert code == 0 and float(found[2]) < float(found[1]) < 11


def test_the_best_recipe_does_not_look_at_the_validation_text(sample, monkeypatch):
    backwards = replace(sample, ids=torch.cat([sample.train, sample.val.flip(0)]))
    outputs = []
    for corpus in (sample, backwards):
        monkeypatch.setattr(experiment, "load_corpus", lambda *sources, corpus=corpus: corpus)
        outputs.append(run_script("ch05/extras/best_recipe.py", *QUICK).out.split("\ntrigram: "))
    assert outputs[0][0] == outputs[1][0] and outputs[0][1] != outputs[1][1]


def test_ablation_changes_the_loss_in_every_row():
    code, out = run_script("ch05/extras/ablation.py", *QUICK, "--effort", 0.015, "--seeds", 1)
    found = re.findall(r"  (\d\.\d{3})", out)
    assert code == 0 and len(set(found)) == 8


def test_gpt2s_layout_loads(tmp_path, monkeypatch):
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
    monkeypatch.setattr(pretrained, "gpt2_file", lambda name: tmp_path / name)
    shape = {"context_length": 9, "emb_dim": 64, "n_layers": 1, "n_heads": 1, "tie_weights": True}
    pretrained.copy_gpt2_into(model := small_model(vocab_size=50257, **shape))
    assert torch.equal(model.blocks[0].attention.out.weight, theirs["h.0.attn.c_proj.weight"].T)
    assert model.head.weight is model.token_embedding.weight


def test_the_real_gpt2(novel):
    if not try_to_load_from_cache(REPOSITORY, "model.safetensors"):
        pytest.skip("needs GPT-2's weights: run ch05/extras/gpt2.py once")
    model = pretrained.load_gpt2()
    assert count_parameters(model) == 124_439_808
    assert mean_batch_loss(model, *make_windows(novel.val, 128)) == pytest.approx(4.218, abs=0.002)


def test_gpt2_script(trained, tiny_gpt2, sample):
    code, out = run_script("ch05/extras/gpt2.py", "--run", trained)
    expected = [losses(trained)[-1][3], cross_entropy(tiny_gpt2, *make_windows(sample.val, 72))]
    found = [float(loss) for loss in re.findall(r",\d{3} +(\d+\.\d{3})", out)]
    assert code == 0 and found == pytest.approx(expected, abs=1e-3)


def test_in_context_script(trained, tiny_gpt2):
    code, out = run_script("ch05/extras/in_context.py", "--run", trained, "--trials", 4)
    found = [tuple(map(int, cell)) for cell in re.findall(r"(\d+)% \((\d+)% to (\d+)%\)", out)]
    assert code == 0 and len(found) == 12 and (trained / "in_context.png").exists()
    assert all(low <= share <= high and high - low > 40 for share, low, high in found)


def test_an_interval_at_none_and_at_all():
    _, low, high = zip(
        *(in_context.with_interval(torch.arange(10) < n) for n in (0, 5, 10)), strict=True
    )
    assert low == pytest.approx([0, 0.2366, 0.7225], abs=1e-4)
    assert high == pytest.approx([0.2775, 0.7634, 1], abs=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_a_few_shot_question_is_never_among_its_examples(seed):
    lines = in_context.make_task(random.Random(seed)).view(17, 4)
    assert len(lines[:, 0].unique()) == 17 and decode(lines[:, 1]) == ":" * 17


def test_the_laws():
    assert laws.training_flops(174.6e9, 300e9) == pytest.approx(3.14e23, rel=0.002)
    assert laws.mixed_up_loss(174.6e9, 300e9) == pytest.approx(6.63, abs=0.005)
    assert laws.hoffmann_loss(174.6e9, 300e9) == pytest.approx(2.00, abs=0.005)
    n, d = laws.compute_optimal(1e21)
    assert laws.training_flops(n, d) == pytest.approx(1e21)
    assert all(laws.hoffmann_loss(n, d) < laws.hoffmann_loss(n * f, d / f) for f in (0.99, 1.01))
    assert scaling.fit_power_law({n: 9 * n**-0.1 for n in (5, 50, 99)}) == pytest.approx((9, -0.1))


def test_scaling_fits_the_losses_that_it_shows(tiny_gpt2, tmp_path, more_text):
    code, out = run_script("ch05/extras/scaling.py", *QUICK, "--effort", 0.01, *more_text)
    rows = {int(n.replace(",", "")): float(v) for n, v in re.findall(r"\n([\d,]+) +([\d.]+)", out)}
    fit = [float(number) for number in re.search(r"= ([\d.]+) D\^(-?\d\.\d+)", out).groups()]
    assert code == 0 and len(rows) >= 3 and list(tmp_path.rglob("scaling.png"))
    assert fit == pytest.approx(scaling.fit_power_law(rows), abs=0.02)


def test_finetuning_starts_from_the_given_weights_and_is_a_run(
    tiny_gpt2, tmp_path, monkeypatch, sample
):
    monkeypatch.setattr(Settings, "model_config", lambda settings: tiny_gpt2.cfg)
    options = (
        "--text",
        "sample",
        "--device",
        "cpu",
        "--max-steps",
        10,
        "--lr",
        0.01,
        "--batch-size",
        2,
    )
    code, out = run_script("ch05/extras/finetune.py", *options, "--export", tmp_path / "out")
    (folder,) = (tmp_path / "runs").glob("sample*")
    windows, (before, after) = make_windows(sample.val, 128), (row[3] for row in losses(folder))
    assert code == 0 and before == pytest.approx(cross_entropy(tiny_gpt2, *windows), abs=1e-5)
    assert before > after == pytest.approx(cross_entropy(load_model(folder), *windows), abs=1e-5)
    shares = [int(share) for share in re.findall(r"\d\.\d{3} +(-?\d+)%", out)]
    assert sum(shares[:3]) == pytest.approx(shares[3], abs=2) and shares[3] == 100
    sampled = run_script("ch05/05_decoding.py", "--run", folder, "--temperature", 0, "--tokens", 3)
    assert printable(greedy_text(load_model(folder), sample.prompt, 3)) in sampled.out
    (tmp_path / "out/config.json").write_text("mine")
    assert "not ours" in refusal("ch05/extras/finetune.py", *options, "--export", tmp_path / "out")


@pytest.mark.parametrize("tied", [True, False])
def test_transformers_loads_an_export_to_the_same_logits(tmp_path, tied):
    transformers = pytest.importorskip("transformers")
    model = small_model(vocab_size=50257, tie_weights=tied)
    export(model, tmp_path)
    text = "The Time Traveller’s 時"
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path)(text, return_tensors="pt").input_ids
    assert torch.equal(ids[0], encode(text))
    cut = transformers.AutoTokenizer.from_pretrained(tmp_path)(text * 9, truncation=True).input_ids
    assert len(cut) == model.cfg.context_length
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(theirs(ids).logits, model(ids), atol=1e-4, rtol=1e-4)


def test_finetuning_goes_through_new_model(tiny_gpt2, monkeypatch, tmp_path):
    real = chapter().new_model

    def knowing_nothing(settings):
        (model := real(settings)).final_norm.register_forward_hook(lambda *call: call[-1] * 0)
        return model

    monkeypatch.setattr(Settings, "model_config", lambda settings: tiny_gpt2.cfg)
    monkeypatch.setattr(chapter(), "new_model", knowing_nothing)
    options = *QUICK[:4], "--max-steps", 1, "--batch-size", 2, "--run", tmp_path / "run"
    assert run_script("ch05/extras/finetune.py", *options).code == 0
    assert [row[3] for row in losses(tmp_path / "run")] == pytest.approx([10.825] * 2, abs=1e-3)
