"""After an interruption, the same command ends at the unbroken run's losses, whatever the edit."""

from ch05.storage.folders import read_run

import pytest
from helpers import assert_same_run, losses

LOOP_FILE = "03_train.py"
LOOP = "    for _epoch in range(epochs):\n"
BACKWARD = "            loss.backward()"
STEP = "            optimizer.step()"
YIELD = "            yield loss.detach()\n"
SCHEDULE = "    schedule = Schedule("
MEASURE = "            if schedule.is_due(step):"
LOGITS = "    logits = model(x)"


def before(line, addition, file=LOOP_FILE):
    return file, line, f"{addition}\n{line}"


def keeping(names):
    return LOOP_FILE, "schedule, dropout)", f"schedule, dropout, keep={names})"


STARTS_AGAIN = {
    "a counter, a float average, an EMA class, and skipping a batch by its loss": [
        before("def new_model", "class Ema:\n    value = 10.0"),
        before(LOOP, "    ema, average = Ema(), 11.0"),
        before(BACKWARD, "            average = 0.9 * average + 0.1 * loss.item()"),
        before(BACKWARD, "            ema.value = 0.5 * ema.value + 0.5 * average"),
        before(BACKWARD, "            if int(loss * 100) % 7 == 0: continue"),
        before(BACKWARD, "            optimizer.param_groups[0]['lr'] = ema.value / 900"),
        before(SCHEDULE, "    n = 0"),
        before(MEASURE, "            n += 1; optimizer.param_groups[0]['eps'] = 1e-5 * n"),
    ],
    "an inlined loss, a division by a gradient's norm, and a return": [
        (LOOP_FILE, "batch_loss(model, x, y)", "torch.nn.functional.cross_entropy(model(x).mT, y)"),
        before(STEP, "            model.head.weight.grad /= model.head.weight.grad.norm().item()"),
        (LOOP_FILE, YIELD, YIELD + "            if loss < 6.9: return\n"),
    ],
    "a counter in batch_loss that does not show yet": [
        before("class Attention", "CALLS = [0]", "gpt.py"),
        before(LOGITS, "    CALLS[0] += model.training", "gpt.py"),
        before(LOGITS, "    if model.training and CALLS[0] > 25: y = y.flip(0)", "gpt.py"),
    ],
    "a counter behind a partial": [
        before("import math", "import functools, itertools", "gpt.py"),
        before("class Attention", "tick = functools.partial(next, itertools.count())", "gpt.py"),
        before(LOGITS, "    if model.training and tick() > 25: y = y.flip(0)", "gpt.py"),
    ],
    "a count that is kept on a weight": [
        before(
            LOGITS, "    w = model.head.weight; w.n = getattr(w, 'n', 0) + model.training", "gpt.py"
        ),
        before(LOGITS, "    if model.training and w.n > 25: y = y.flip(0)", "gpt.py"),
    ],
    "a layer that is frozen on the way": [
        before(
            "        self.apply(", "        self.register_buffer('n', torch.zeros(()))", "gpt.py"
        ),
        before(LOGITS, "    model.n += model.training", "gpt.py"),
        before(LOGITS, "    if model.n == 15: model.blocks.requires_grad_(False)", "gpt.py"),
    ],
    "a counter in a gradient's hook": [
        before("        self.apply(", "        seen = []", "gpt.py"),
        before(
            "        self.apply(",
            "        hook = lambda g: seen.append(1) or g / len(seen)",
            "gpt.py",
        ),
        before("        self.apply(", "        self.head.weight.register_hook(hook)", "gpt.py"),
    ],
    "a counter in a cache": [
        before("class Attention", "import functools\nbox = functools.cache(lambda: [])", "gpt.py"),
        before(LOGITS, "    box().extend([1] * model.training)", "gpt.py"),
        before(LOGITS, "    if model.training and len(box()) > 25: y = y.flip(0)", "gpt.py"),
    ],
    "a rate for each epoch, with nothing named to keep": [
        before(STEP, "            optimizer.param_groups[0]['lr'] = 0.01 / (1 + _epoch)"),
        keeping("{}"),
    ],
    "a lower rate at the start of each epoch": [
        (LOOP_FILE, LOOP, LOOP + "        optimizer.param_groups[0]['lr'] /= 2\n"),
        keeping("{}"),
    ],
    "a generator of the model's own": [
        before("        self.apply(", "        self.noise = torch.Generator()", "gpt.py"),
        before(
            "        T, limit",
            "        idx = idx + torch.randint(2, (), generator=self.noise)",
            "gpt.py",
        ),
    ],
}
RESUMES = {
    "another layer, a buffer that counts, and noise": [
        ("gpt.py", "nn.LayerNorm", "nn.RMSNorm"),
        before(
            "        self.apply(", "        self.register_buffer('n', torch.zeros(()))", "gpt.py"
        ),
        before("        T, limit", "        self.n += self.training", "gpt.py"),
        ("gpt.py", "final_norm(x))", "final_norm(x) * (1 + self.n / 99))"),
        before(LOGITS, "    x = x * (torch.rand(x.shape) > 0.2 * model.training)", "gpt.py"),
    ],
    "a closure, a module of one's own and a parametrized layer": [
        before("import math", "from ch05.exercises.solutions.e8_rotary import rotate", "gpt.py"),
        before(
            "        scores =", "        queries, keys = rotate(queries), rotate(keys)", "gpt.py"
        ),
        before("        self.apply(", "        self.scale = lambda x: x * cfg.n_heads", "gpt.py"),
        before(
            "        if cfg.tie",
            "        nn.utils.parametrizations.weight_norm(self.head)",
            "gpt.py",
        ),
        ("gpt.py", "final_norm(x))", "final_norm(self.scale(x)))"),
    ],
    "an edit in each of the other files that the loop calls": [
        before("    spans =", "    print('windows')", "loader.py"),
        before("    cutoff =", "    print(k)", "sampling.py"),
        before("        require_seed(self", "        print(self.lr)", "settings.py"),
        ("evaluation.py", "/ len(x)", "/ len(x) + 1"),
    ],
    "a named scheduler and counter, and another optimizer": [
        (LOOP_FILE, "torch.optim.AdamW(", "torch.optim.RMSprop("),
        (LOOP_FILE, ", fused=fused(model.device)", ", momentum=0.5"),
        before(SCHEDULE, "    decay = torch.optim.lr_scheduler.StepLR(optimizer, 7, 0.5)"),
        before(SCHEDULE, "    seen = {'n': 0}"),
        before(MEASURE, "            step and decay.step()"),
        before(
            MEASURE,
            "            seen['n'] += 1; optimizer.param_groups[0]['eps'] = 1e-5 * seen['n']",
        ),
        keeping("{'decay': decay, 'seen': seen}"),
    ],
    "a count of the epochs, at the end of each": [
        before("def new_model", "done = {'n': 0}"),
        (LOOP_FILE, YIELD, YIELD + "        done['n'] += 1\n"),
        before(STEP, "            optimizer.param_groups[0]['lr'] = 0.01 / (1 + done['n'])"),
        keeping("{'done': done}"),
    ],
    "two batches to a step, and no zero_grad": [
        (LOOP_FILE, "optimizer.zero_grad()", "pass"),
        before(LOOP, "    waiting = False"),
        before(STEP, "            if waiting := not waiting: continue"),
        keeping("{}"),
    ],
}


@pytest.mark.parametrize("name", STARTS_AGAIN | RESUMES)
def test_the_same_command_ends_at_the_unbroken_runs_losses(checkout, tmp_path, trained, name):
    for edit in (STARTS_AGAIN | RESUMES)[name]:
        checkout.edit(*edit)
    checkout.train("--run", tmp_path / "unbroken")
    said = checkout.interrupt("--run", tmp_path / "broken")
    out = checkout.train("--run", tmp_path / "broken")
    assert (
        "Resuming after step 23" if name in RESUMES else "Starting again from step 0, as"
    ) in out
    assert ("would start again" in said) == (name in STARTS_AGAIN)
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")
    assert losses(tmp_path / "broken") != losses(trained)


def test_a_log_gets_true_values_and_the_checkpoint_stays_until_it_is_passed(checkout, tmp_path):
    checkout.edit(*before(STEP, "            print(loss.item(), file=open('log.txt', 'a'))"))
    checkout.interrupt("--run", tmp_path)
    checkout.interrupt("--run", tmp_path, step=5)
    log = (checkout.root / "log.txt").read_text().split()
    assert len(log) == 28 and log[23:] == log[:5] and read_run(tmp_path).step == 23


def test_a_run_that_a_break_ended_is_finished(checkout, tmp_path):
    checkout.edit(*before(MEASURE, "            if step >= 14: break"))
    assert "ended at step 14" in checkout.train("--run", tmp_path)
    assert "already finished" in checkout.train("--run", tmp_path)
    assert read_run(tmp_path).step == read_run(tmp_path).best.step == 14


def test_a_cosine_schedule_is_not_trained_on(checkout, tmp_path):
    cosine = "torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, settings.max_steps)"
    checkout.edit(*before(SCHEDULE, f"    cosine = {cosine}"))
    checkout.edit(*before(MEASURE, "            step and cosine.step()"))
    checkout.edit(*keeping("{'cosine': cosine}"))
    checkout.train("--run", tmp_path / "long")
    checkout.train("--run", tmp_path / "lengthened", "--max-steps", 10)
    assert "Starting again" in checkout.train("--run", tmp_path / "lengthened")
    assert_same_run(tmp_path / "lengthened", tmp_path / "long")


def test_a_number_cannot_be_kept(checkout):
    checkout.edit(*keeping("{'n': 0}"))
    with pytest.raises(AssertionError, match="Error: keep= cannot put back the type int"):
        checkout.train()
