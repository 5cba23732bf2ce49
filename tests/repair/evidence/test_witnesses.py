"""Each kind of edit has a witness that does not ask its rule: a wrong rule cannot confirm itself."""

import pytest
from support.runs import engine_for, with_rule

from rlfix.repair.rules.result import Status

STAGED = """
    import numpy as np
    net.cuda()
    staging = np.zeros((6, 4), np.float32)
    batch = torch.from_numpy(staging)
    for step in range(9):
        staging[:] = np.random.randn(6, 4)
        update(net(batch).pow(2).mean())
"""
COLLECTED = """
    for step in range(9):
        values = [net(torch.randn(4)) for _ in range(5)]
        update((values * torch.randn(5)).pow(2).mean())
"""
SAMPLED = """
    def act():
        return torch.distributions.Categorical(logits=net[0](torch.ones(4))).sample()
    for step in range(9):
        update(net(torch.ones(6, 4) * act()).pow(2).clone())
"""
LOGGED = """
    log = []
    def measured():
        log.append(1)
        return net(torch.ones(6, 4)).pow(2)
    for step in range(9):
        update(measured().clone())
"""
TWO_PARTS = """
    for step in range(9):
        x = torch.randn(6, 4)
        update((net[0](x)[:, :1] * net[2](x)).pow(2))
"""
EVALUATED = """
    for step in range(10**6):
        update(error())
    print(net(torch.ones(4)).abs().item())
"""


@pytest.mark.parametrize(
    ("body", "old", "new", "rule", "words"),
    [
        (STAGED, "torch.from_numpy(staging)", "torch.from_numpy(staging).cuda()", {"code": "RLF599"}, "one device"),
        (COLLECTED, "values", "torch.stack(values)", {"code": "RLF199"}, "is broadcast against"),
        (
            SAMPLED,
            "net(torch.ones(6, 4) * act()).pow(2).clone()",
            "[net(torch.ones(6, 4) * act()).pow(2).mean() for _ in range(2)][0]",
            {"code": "RLF299"},
            "extra random numbers",
        ),
        (LOGGED, "measured().clone()", "(measured() + measured()).mean() / 2", {"code": "RLF299"}, "more often"),
        (
            TWO_PARTS,
            "(net[0](x)[:, :1] * net[2](x)).pow(2)",
            "(net[0](x)[:, :1].detach() * net[2](x)).pow(2).mean()",
            {"code": "RLF399", "may_change": ["cuts"]},
            "no longer reaches",
        ),
        (EVALUATED, "torch.ones(4)", "torch.zeros(4)", {"modernises": True}, "takes from a tensor"),
        # The new error is on another line than the edit.
        (COLLECTED.replace("values * torch.randn(5)", "torch.cat(values)"), "range(5)", "range(0)", {}, "raises"),
    ],
    ids=["placement", "list math", "draws", "side effects", "reach", "evaluation", "a new error"],
)
def test_a_wrong_edit_is_refuted(body, old, new, rule, words, tmp_path, warm_torch, monkeypatch):
    with_rule(monkeypatch, old, new, **rule)
    result = engine_for(body, tmp_path, warm_torch).repair()
    (finding,) = result.findings
    assert (finding.status, result.drafts, result.exit_status) == (Status.REFUTED, [], 1), result.run.reason
    assert words in finding.reason


@pytest.mark.parametrize(
    ("body", "old", "new", "code"),
    [
        (STAGED, "net(batch)", "net(batch.cuda())", "RLF599"),
        (COLLECTED, "values", "torch.cat(values)", "RLF199"),
    ],
)
def test_the_right_edit_is_not(body, old, new, code, tmp_path, warm_torch, monkeypatch):
    with_rule(monkeypatch, old, new, code=code)
    result = engine_for(body, tmp_path, warm_torch).repair()
    assert (result.run.outcome, len(result.fixed)) == ("confirmed", 1), result.run.reason


def test_a_program_may_rely_on_the_copy_that_its_own_move_makes(tmp_path, warm_torch):
    body = """
        net.cuda()
        scratch = torch.zeros(4)
        for step in range(9):
            rows = [scratch.normal_().cuda() for _ in range(6)]
            update((net(torch.stack(rows)) - torch.ones(6, 1)).pow(2).mean())
    """
    result = engine_for(body, tmp_path, warm_torch).repair()
    assert (result.run.outcome, [fix.code for fix in result.fixed]) == ("confirmed", ["RLF501"]), result.run.reason


def test_advice_does_not_refute_an_unrelated_repair(tmp_path, warm_torch):
    body = """
        import torch.nn.functional as F
        net.cuda()
        for step in range(9):
            x = torch.randn(1, 6, 4)
            scores = net(x)
            update((F.softmax(scores) + scores).pow(2).mean())
    """
    result = engine_for(body, tmp_path, warm_torch).repair()
    left = [finding.code for finding in result.findings if finding.is_left]
    assert ([fix.code for fix in result.fixed], left, result.run.outcome) == (["RLF501"], ["RLF428"], "inconclusive")


def test_a_repair_stands_beside_an_error_that_it_has_no_part_in(tmp_path, warm_torch):
    body = """
        for step in range(2):
            update(net(torch.randn(6, 4)).pow(2))
        open("absent.txt")
    """
    result = engine_for(body, tmp_path, warm_torch).repair()
    assert ([fix.code for fix in result.fixed], result.run.outcome) == (["RLF201"], "inconclusive")
