"""Any edit to gpt.py gives the same with the speed-ups as without them."""

import sys
import types

from ch05.speed import lazy_logits
from ch05.training.dropout import BookDropout

import pytest
import torch
from helpers import ROOT, V, replaced

SOURCE = (ROOT / "ch05/gpt.py").read_text(encoding="utf-8")
LOSS = "    return F.cross_entropy(logits.flatten(0, 1), y.flatten())"
HEAD = "        return self.head(self.final_norm(x))"
LOGITS = "        z = self.head(self.final_norm(x)); "
STEP = "            logits = model(idx[:, -ctx:])[:, -1, :]"
WHOLE = "            z = model(idx[:, -ctx:]); "
SCORES = "        scores = queries @"
GELU = 'F.gelu(self.up(x), approximate="tanh")'
BLOCKS = "x = self.blocks(self.dropout(self.embed(idx)))"
NEW_HEAD = "nn.Linear(cfg.emb_dim, cfg.vocab_size, bias=False)"
FLIP = """    class Flip(torch.autograd.Function):
        forward = staticmethod(lambda ctx, z: z * 1)
        backward = staticmethod(lambda ctx, g: -g)
    logits = Flip.apply(logits)
"""
ROTATE = """        from ch05.exercises.solutions.e8_rotary import rotate
        queries, keys = rotate(queries), rotate(keys)
"""
CHECKPOINT = """from torch.utils.checkpoint import checkpoint
        x = checkpoint(self.blocks, self.dropout(self.embed(idx)), use_reentrant={})"""

SCRIPTED = """    script = torch.jit.CompilationUnit("def cap(z):\\n return z.mul_(0.5).tanh()\\n")
    logits = script.cap(logits) + logits
"""
AFTER = """    loss = F.cross_entropy(logits.flatten(0, 1), y.flatten())
    return loss if not loss.requires_grad else """

STILL_FAST = {
    "none": (LOSS, LOSS),
    "no residual": ("x = x + self.dropout(self.attention", "x = self.dropout(self.attention"),
    "no scale": (" / math.sqrt(keys.shape[-1])", ""),
    "no mask": (" + self.mask[..., :T, :T]", ""),
    "rotary positions": (SCORES, ROTATE + SCORES),
    "queries that know the length": (SCORES, "        queries = queries * T\n" + SCORES),
    "a token shift": ("self.up(x)", "self.up(x + x.roll(1, dims=1))"),
    "relu in place": (GELU, "self.up(x).relu_()"),
    "a layer used twice": (GELU, "self.up(x) * self.up(x.sin())"),
    "more dropout": (GELU, f"F.dropout({GELU}, 0.5)"),
    "checkpointing": (BLOCKS, CHECKPOINT.format(False)),
    "a bias on the head": (NEW_HEAD, "nn.Linear(cfg.emb_dim, cfg.vocab_size)"),
    "a deeper head": (NEW_HEAD, f"nn.Sequential(nn.Tanh(), {NEW_HEAD})"),
    "a head by hand": (HEAD, "        return self.final_norm(x) @ self.head.weight.T"),
    "tied": ("tie_weights: bool = False", "tie_weights: bool = True"),
    "shapes read": (HEAD, LOGITS + f"assert z.shape[-1] == z.size(2) == {V}; return z"),
    "input changed later": (
        HEAD,
        "        h = x.tanh(); z = self.head(h); h.requires_grad or h.zero_(); return z",
    ),
    "label smoothing": (LOSS, LOSS[:-1] + ", label_smoothing=0.3)"),
    "a sum": (LOSS, LOSS[:-1] + ", reduction='sum') / 40"),
    "ignore_index": (LOSS, LOSS[:-1] + ", ignore_index=int(y[0, 0]))"),
    "targets of -100": (LOSS, "    y = y.clone(); y[:, :3] = -100\n" + LOSS),
    "an L2 penalty": (LOSS, LOSS + " + 0.001 * model.head.weight.square().sum()"),
    "view": (LOSS, "    return F.cross_entropy(logits.view(-1, logits.size(-1)), y.reshape(-1))"),
    "the module": (LOSS, "    return nn.CrossEntropyLoss()(logits.flatten(0, 1), y.flatten())"),
    "keywords": (
        LOSS,
        "    return F.cross_entropy(input=logits.flatten(0, 1), target=y.flatten())",
    ),
    "accuracy too": (LOSS, LOSS + " + logits.argmax(-1).sum() % 7"),
    "a repetition penalty": (STEP, STEP + ".scatter_add_(1, idx, torch.full(idx.shape, -5.0))"),
    "weights moved while writing": (
        STEP,
        "            model.blocks[0].feed_forward.up.weight.mul_(1.1)\n" + STEP,
    ),
    "weights moved through .data": (
        STEP,
        "            model.blocks[0].attention.qkv.weight.data.mul_(1.3)\n" + STEP,
    ),
    "weights replaced through .data": (
        STEP,
        "            b = model.blocks[0].attention.qkv.bias; b.data = b.roll(1) * 2\n" + STEP,
    ),
    "weights moved through an old alias": (
        "        for _ in range(max_new_tokens):\n",
        "        w = model.blocks[0].attention.qkv.weight.data\n"
        "        for _ in range(max_new_tokens):\n            w *= 1.3\n",
    ),
}
SLOWER = {
    "a soft cap": (HEAD, LOGITS + "return 3 * torch.tanh(z / 3)"),
    "a banned token": (HEAD, LOGITS + "z[..., 5] = -9; return z"),
    "printed": (HEAD, LOGITS + "assert 'nan' not in repr(z); return z"),
    "two heads": (HEAD, LOGITS + "return torch.stack([z, self.head(x)]).mean(0)"),
    "head changed later": (
        HEAD,
        LOGITS + "torch.is_grad_enabled() or self.head.weight.mul_(0.9); return z",
    ),
    "a hook": (
        "        self.apply(initialize)",
        "        self.head.register_forward_hook(lambda m, i, o: o * 2)",
    ),
    "class weights": (LOSS, LOSS[:-1] + f", weight=torch.arange({V}.0) + 1)"),
    "each token's loss": (LOSS, LOSS[:-1] + ", reduction='none').square().mean() / 9"),
    "a z-loss": (LOSS, LOSS + " + 0.01 * logits.logsumexp(-1).square().mean()"),
    "by hand": (LOSS, "    return -logits.log_softmax(-1).gather(-1, y[..., None]).mean()"),
    "transposed": (LOSS, "    return F.cross_entropy(logits.transpose(1, 2), y)"),
    "a write after flatten": (
        LOSS,
        "    z = logits.flatten(0, 1); logits /= 2; return F.cross_entropy(z, y.flatten())",
    ),
    "a look without gradients": (
        LOSS,
        "    with torch.no_grad(): logits.flatten(0, 1).max()\n" + LOSS,
    ),
    "numpy": (LOSS, "    assert logits.detach().numpy().std() > 0\n" + LOSS),
    "autocast": (
        "    logits = model(x)",
        "    with torch.autocast('cpu'): logits = model(x).float()",
    ),
    "a Function": (LOSS, FLIP + LOSS),
    "a gradient hook": (
        LOSS,
        "    logits.requires_grad and logits.register_hook(lambda g: g * 3)\n" + LOSS,
    ),
    "vmap": (LOSS, "    return torch.vmap(F.cross_entropy)(logits, y).mean()"),
    "TorchScript": (LOSS, SCRIPTED + LOSS),
    "TorchScript beside Python": (LOSS, SCRIPTED.replace(".mul_(0.5)", "") + LOSS),
    "a copy": (LOSS, LOSS + " + torch.tensor(logits).std()"),
    "a list": (LOSS, LOSS + " + logits.tolist()[1][2][3]"),
    "pickled": (
        LOSS,
        LOSS + " + __import__('pickle').loads(__import__('pickle').dumps(logits)).std().item()",
    ),
    "a shape changed in place": (
        LOSS,
        "    logits.transpose_(1, 2); return F.cross_entropy(logits, y)",
    ),
    "their gradient": (
        LOSS,
        AFTER + "loss + torch.autograd.grad(loss, logits, retain_graph=True)[0].norm()",
    ),
    "a penalty on their gradient": (
        LOSS,
        AFTER
        + "loss + 99 * torch.autograd.grad(loss, logits, create_graph=True)[0].square().sum()",
    ),
    "a late gradient hook": (LOSS, AFTER + "(logits.register_hook(lambda g: g * 3), loss)[1]"),
    "a write through a view": (STEP, WHOLE + "z[:, -1].neg_(); logits = z[:, -1]"),
    "a late write": (STEP, WHOLE + "last = z[:, -1]; z.sum(); last.neg_(); logits = z[:, -1]"),
    "two positions": (STEP, WHOLE + "logits = z[:, -2:].mean(1)"),
}


def edited(monkeypatch, old, new):
    module = types.ModuleType("edited_gpt")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(replaced(SOURCE, old, new), vars(module))
    return module


def new_model(gpt):
    torch.manual_seed(0)
    model = gpt.GPT(gpt.GPTConfig(V, context_length=12, emb_dim=48, n_layers=2, n_heads=3))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    BookDropout(model, seed=1)
    return model


def results(gpt, batch_loss, generate):
    model = new_model(gpt)
    x, y = torch.randint(V, (2, 12, 12))
    loss = batch_loss(model, x, y)
    loss.backward()
    gradients = [parameter.grad for parameter in model.parameters()]
    with gpt.evaluating(model):
        measured = batch_loss(model, x, y)
    drawn = generate(model, x[:2, :3], 14, 1.0, None, torch.Generator().manual_seed(1))
    return loss, gradients, measured, drawn, generate(model, x[:1, :3], 14)


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("name", STILL_FAST | SLOWER)
def test_an_edit_gives_what_the_plain_code_gives(name, monkeypatch, capsys):
    monkeypatch.setattr(lazy_logits, "said", set())
    gpt = edited(monkeypatch, *(STILL_FAST | SLOWER)[name])
    plain = results(gpt, gpt.batch_loss.__wrapped__, gpt.generate.__wrapped__)
    torch.testing.assert_close(
        results(gpt, gpt.batch_loss, gpt.generate), plain, atol=2e-5, rtol=1e-4
    )
    assert capsys.readouterr().err.count("slower") == (name in SLOWER)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gets_the_gradient_of_the_loss_that_it_returned(monkeypatch, reentrant):
    gpt = edited(monkeypatch, BLOCKS, CHECKPOINT.format(reentrant))
    model, outputs = new_model(gpt), []
    model.blocks[1].norm1.register_forward_hook(lambda *call: outputs.append(call[-1]))
    gpt.batch_loss(model, *torch.randint(V, (2, 12, 12))).backward()
    torch.testing.assert_close(*outputs)  # the same dropout, when it is run again
