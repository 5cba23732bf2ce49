"""Repairs or verifies a program given as text, with a run."""

import ast
import textwrap

from rlfix.repair.rules import registry
from rlfix.repair.rules.rule import Finding, Kind, Rewrite, Rule
from rlfix.repair.rules.syntax import becomes
from support.editing import engine_with_run

START = """\
import torch
from torch import nn
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
def update(loss, optimizer=optimizer):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
def error(net=net):
    return net(torch.randn(6, 4)).pow(2).mean()
"""


def engine_for(body, folder, warm, **options):
    """The program is START and then `body`."""
    (folder / "train.py").write_text(START + textwrap.dedent(body).lstrip("\n"))
    return engine_with_run(folder, warm, **{"device": "simulated", **options})


def with_rule(monkeypatch, old, new, code="RLF499", may_change=(), insists=False, **traits):
    """Makes rlfix's only rule one that swaps two expressions. If it `insists`, it does so in its own result too."""

    def find(facts):
        for site in (*facts.every(ast.Call), *facts.every(ast.Name)):
            is_read = site.text == old and not isinstance(getattr(site.node, "ctx", None), ast.Store)
            if is_read and (insists or new not in site.module.text):
                yield Finding(site, "a wrong idea", Kind.SAFE, [Rewrite(site, becomes(new))], may_change=may_change)

    rule = Rule(code, "wrong-idea", find, source_only=True, **traits)
    monkeypatch.setattr(registry, "all_rules", lambda: (rule,))
