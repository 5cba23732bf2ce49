"""Old spellings that still run are run before and after; those that raise are held against their old meaning."""

import inspect
import textwrap
import warnings

import numpy as np
import pytest
import torch
from rlfix.transforms.legacy import loss_reduction, numpy_alias
from support.editing import repaired

from rlfix.repair.rules.rule import Kind

HEADER = """\
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
x, y = torch.randn(3, 3), torch.randn(3, 3)
spd = x @ x.t() + torch.eye(3)
"""
RULES = ["RLF403", "RLF41", "RLF42"]


def run(text, *, strict=False):
    names = {}
    torch.manual_seed(0)
    was_repeating = torch.is_warn_always_enabled()
    torch.set_warn_always(True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error" if strict else "ignore")
            exec(text, names)
    finally:
        torch.set_warn_always(was_repeating)
    return names["result"]


def program(body):
    body = textwrap.dedent(body)
    return HEADER + (body if "result" in body else f"result = {body}") + "\n"


def mend(body, tmp_path, **options):
    return repaired(program(body), tmp_path, rules=RULES, **options)


@pytest.mark.parametrize(
    ("body", "modern"),
    [
        ("F.mse_loss(x, y, size_average=False)", 'F.mse_loss(x, y, reduction="sum")'),
        ("F.mse_loss(x, y, False, False)", 'F.mse_loss(x, y, reduction="none")'),
        ("F.l1_loss(x, y, size_average=True, reduce=True)", 'reduction="mean"'),
        ("F.l1_loss(x, y, reduction='elementwise_mean')", "reduction='mean'"),
        ("nn.SmoothL1Loss(False)(x, y)", 'nn.SmoothL1Loss(reduction="sum")'),
        ("nn.NLLLoss(None, False, 1)(x, torch.arange(3))", '(None, ignore_index=1, reduction="sum")'),
        ("F.mse_loss(\n    x,  # predicted\n    y,\n    reduce=False,\n)", '    y,\n    reduction="none",\n)'),
        ("F.softmax(x)", "F.softmax(x, dim=-1)"),
        ("F.softmax(x[0])", "dim=-1"),
        ("F.log_softmax(torch.randn(2, 3, 1))", "dim=0"),
        ("F.softmin(torch.randn(2, 3, 4, 5))", "dim=1"),
        ("result = nn.Sequential(nn.LogSoftmax(), nn.Linear(3, 3))(x)\nresult.sum().backward()", "LogSoftmax(dim=-1)"),
        ("x.add_(-0.5, y)", "x.add_(y, alpha=-0.5)"),
        ("x.sub(2, y)", "x.sub(y, alpha=2)"),
        ("torch.add(x, 2, y)", "torch.add(x, y, alpha=2)"),
        ("x.mul_(0.9).addcmul_(1 - 0.9, y, y)", "addcmul_(y, y, value=1 - 0.9)"),
        ("torch.addcdiv(x, 2, y, spd)", "addcdiv(x, y, spd, value=2)"),
        ("x.addmm_(1, -2, y, y.t())", "addmm_(y, y.t(), beta=1, alpha=-2)"),
        ("x.addmm(3, y, y)", "addmm(y, y, beta=3)"),
        ("torch.addmm(2, x, 3, y, y)", "addmm(x, y, y, beta=2, alpha=3)"),
        ("def f(p, g):\n    return p.addcdiv_(2, g, g)\nresult = f(x, y)", "value=2"),
        ("x[torch.ByteTensor([1, 0, 1])]", ".bool()]"),
        ("x[(x > 0).byte()]", "x[x > 0]"),
        ("x[(x * 0.9).abs().byte()]", ".byte().bool()"),
        ("torch.where(torch.ByteTensor([1, 0, 1]), x, y)", ".bool(), x, y"),
        ("torch.cholesky(spd)", "torch.linalg.cholesky(spd)"),
        ("spd.cholesky(upper=True)", "torch.linalg.cholesky(spd, upper=True)"),
        ("torch.qr(x[:, :2]).Q", "torch.linalg.qr(x[:, :2]).Q"),
        ("torch.qr(x[:, :2], False)[0]", 'mode="complete"'),
        ("torch.chain_matmul(x, y, spd)", "multi_dot([x, y, spd])"),
        ("torch.range(1, 4)", "torch.arange(1.0, 5)"),
        ("torch.range(len(x), -1, -2)", "torch.arange(float(len(x)), -2, -2)"),
        ("torch.range(0, x.size(0) - 1, dtype=torch.long)", "torch.arange(0, x.size(0), dtype=torch.long)"),
        ("F.upsample(x[None], scale_factor=2)", "F.interpolate(x[None], scale_factor=2)"),
        ("F.upsample_nearest(x[None, None], 5)", 'mode="nearest"'),
        ("F.upsample_bilinear(x[None, None], size=5)", 'mode="bilinear", align_corners=True'),
        ("torch.ger(x[0], y[0])", "torch.outer("),
        ("from torch import ger\nouter = 2\nresult = ger(x[0], y[0]) * outer", "torch.outer(x[0], y[0]) * outer"),
        ("import functorch\nresult = functorch.vmap(torch.sum)(x)", "torch.func.vmap("),
        ("nn.init.xavier_normal(x)", "xavier_normal_(x)"),
        ("with torch.cpu.amp.autocast(True):\n    result = x @ y", '("cpu", enabled=True, dtype=torch.bfloat16)'),
        ("torch.cuda.amp.GradScaler(4.0, enabled=False).scale(x)", 'torch.amp.GradScaler("cuda", 4.0, enabled=False)'),
        (
            """
            class Twice(torch.autograd.Function):
                @staticmethod
                @torch.cuda.amp.custom_fwd
                def forward(ctx, value):
                    return value * 2
            result = Twice.apply(x)
            """,
            '@torch.amp.custom_fwd(device_type="cuda")',
        ),
    ],
)
def test_modernised_code_computes_the_same_without_a_warning(body, modern, tmp_path):
    after = mend(body, tmp_path).text
    assert modern in after
    torch.testing.assert_close(run(after, strict=True), run(program(body)))


@pytest.mark.parametrize(
    ("body", "meaning"),
    [
        ("x.softmax(1).multinomial()", "x.softmax(1).multinomial(1)"),
        ("torch.multinomial(x.exp())", "x.exp().multinomial(1)"),
        ("x.masked_fill(torch.ByteTensor([1, 0, 2]), 7)", "torch.where(torch.tensor([True, False, True]), 7, x)"),
        ("torch.masked_select(x, (y > 0).byte())", "x[y > 0]"),
        ("x.masked_select(mask=(y > 0).byte())", "x[y > 0]"),
        ("m = torch.ByteTensor([1, 0, 1])\nresult = x.masked_fill(~m, 0)", "x * torch.tensor([1, 0, 1])"),
        ("(1 - (x > 0)) * y", "(x <= 0) * y"),
        ("y[1 - (x > 0)]", "y[x <= 0]"),
        ("(1 - (x > 0)) + (1 - (y > 0))", "(x <= 0).long() + (y <= 0).long()"),
        ("1.0 - x.gt(0)", "(x <= 0).float()"),
        ("torch.empty(3, 3).copy_(x, async=True)", "x"),
        (
            "x.requires_grad_()\nz = (x * x).sum()\nz.backward(retain_variables=True)\nz.backward()\nresult = x.grad",
            "4 * x",
        ),
        ("result, _ = torch.solve(y, spd)", "spd.inverse() @ y"),
        ("torch.gesv(y.clone(), spd.clone())[0]", "spd.inverse() @ y"),
        ("y.solve(spd).solution", "spd.inverse() @ y"),
        ("torch.symeig(spd.triu())[0]", "torch.linalg.eigvalsh(spd)"),
        ("e, v = torch.symeig(spd.triu(), eigenvectors=True)\nresult = v @ e.diag() @ v.t()", "spd"),
        ("torch.potrf(spd)", "torch.linalg.cholesky(spd).t()"),
        ("torch.matrix_rank(spd)", "torch.tensor(3)"),
        ("np.ones(2, dtype=np.float) * np.int(2.5)", "np.full(2, 2.0)"),
        ("np.product([2.0, np.Inf])", "np.float64('inf')"),
        ("from numpy import array\nasarray = 2\nresult = array([1], copy=False) * asarray", "np.array([2])"),
        ("np.array([1, 2], np.float32, copy=False)", "np.float32([1, 2])"),
    ],
)
def test_code_that_raises_gets_its_old_meaning(body, meaning, tmp_path):
    with pytest.raises((RuntimeError, TypeError, AttributeError, SyntaxError, ValueError, AssertionError)):
        torch.testing.assert_close(run(program(body)), run(program(meaning)))
    torch.testing.assert_close(run(mend(body, tmp_path).text, strict=True), run(program(meaning)))


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("def result(average):\n    return F.mse_loss(x, y, size_average=average)", Kind.NOTE),
        ("F.mse_loss(x, y, size_average=False, reduction='mean')", Kind.NOTE),
        ("nn.MSELoss('sum')", Kind.NOTE),
        ("F.mse_loss(x, y, None, None, 'sum')", None),
        ("def mse_loss(a, size_average): ...\nresult = mse_loss(x, size_average=False)", None),
        ("def result(logits):\n    return F.softmax(logits)", Kind.NOTE),
        ("def f(z):\n    return F.softmax(z)\nresult = f(x), f(x[:, :, None])\nresult[0].sum().backward()", Kind.NOTE),
        ("nn.Softmax()", Kind.NOTE),
        ("F.log_softmax(torch.randn(2, 3, 4))", Kind.ADVICE),
        ("F.softmax(x[:, :1])", Kind.ADVICE),
        ("F.softmax(x, 0), nn.Softmax(0), F.softmax(x, dim=0)", None),
        ("np.random.multinomial(3, [1.0]), x.exp().multinomial(2)", None),
        ("def multinomial(): ...\ndef result(policy):\n    return policy.multinomial()", Kind.NEEDS_EVIDENCE),
        ("def result(buffer):\n    buffer.add(1, x)", None),
        ("torch.Tensor.add_(x, y), torch.add(x, y), np.add(1, 2, None), torch.addmm(x, y, y)", None),
        ("x.add_(np.random.rand(), torch.tensor(np.random.rand()))", Kind.NOTE),
        ("torch.addmm(x, 2, y, y)", None),
        ("x[torch.LongTensor([1, 0, 1])], x.byte()[0]", None),
        ("np.ones(3)[torch.ByteTensor([1, 0, 1])]", None),
        ("keep = ~torch.ByteTensor([1, 0, 1]) | (x > 9)\nresult = x.masked_fill(keep, 0)", Kind.ADVICE),
        ("1 - (x > 0).float(), 1 - (x > 0).byte(), 1 - (np.ones(2) > 0), 1 - ~x.byte()", None),
        ("def result(done):\n    return 1 - done", None),
        ("def result(pool):\n    pool.submit(x, async=True)", Kind.ADVICE),
        ("x.exp().multinomial(1).reinforce(1.0)", Kind.ADVICE),
        ("def result(army):\n    army.reinforce(3)", None),
        ("torch.range(0, 2.5)", Kind.NOTE),
        ("def result(end):\n    return torch.range(0, end)", Kind.NOTE),
        ("torch.lu(spd)", Kind.NOTE),
        ("z, lu = torch.solve(y, spd)\nresult = lu", Kind.ADVICE),
        ("torch.eig(spd)", Kind.ADVICE),
        ("torch.fft.fft(x), torch.linalg.solve(spd, y), np.linalg.qr(x), F.sigmoid(x), F.tanh(x)", None),
        ("def result(float):\n    return np.float(float)", Kind.ADVICE),
        ("np.float = float\nresult = np.float(1)", None),
        ("np.float32(1), np.bool, x.float(), np.ones(2).astype(int, copy=False)", None),
        ("np.array(x, copy=False, ndmin=3)", Kind.ADVICE),
        ("torch.outer(x, y) if hasattr(torch, 'outer') else torch.ger(x, y)", None),
        (
            """
            try:
                from torch.amp import GradScaler
            except ImportError:
                from torch.cuda.amp import GradScaler
            def result():
                return GradScaler("cpu")
            """,
            None,
        ),
        ("class result(torch.cuda.amp.GradScaler): ...", None),
    ],
)
def test_what_is_not_certain_is_left_alone(body, kind, tmp_path):
    after = mend(body, tmp_path)
    assert after.text == program(body)
    assert {finding.kind for finding in after.findings} == ({kind} if kind else set())


def test_a_fix_waits_for_the_torch_that_it_needs(tmp_path):
    after = mend("torch.ger(x[0], y[0]), F.upsample(x[None], 2)", tmp_path, torch_version=(1, 6))
    assert "torch.ger(x[0], y[0]), F.interpolate(x[None], 2)" in after.text


def test_the_places_of_the_switches_are_those_of_the_installed_torch():
    for name, position in loss_reduction.POSITIONS.items():
        loss = getattr(torch.nn, name, None) or getattr(torch.nn.functional, name)
        expected = ["size_average", *loss_reduction.BETWEEN.get(name, ()), "reduce"]
        assert list(inspect.signature(loss).parameters)[position:][: len(expected)] == expected, name


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_numpy_aliases_are_gone_and_their_successors_are_there():
    assert [name for name in (*numpy_alias.BUILTINS, *numpy_alias.RENAMED) if hasattr(np, name)] == []
    assert all(hasattr(np, name) for name in numpy_alias.RENAMED.values())
