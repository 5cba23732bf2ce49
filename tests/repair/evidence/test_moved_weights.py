"""`confirmed` needs weights that have moved, and goes by steps and not by the clock."""

import pytest
from support.runs import engine_for

LOOP = "for step in range(10**6):\n    update(error())\n"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("optimizer.param_groups[0]['lr'] = 0\nfor step in range(9):\n    update(error())", "never moves a weight"),
        (
            "import copy\ntarget = copy.deepcopy(net)\nfor step in range(9):\n    update(error())\n"
            "    net.load_state_dict(target.state_dict())",
            "overwritten",
        ),
        (
            "other = nn.Linear(4, 4)\nfor step in range(9):\n    update(error())\n"
            "    net[0].weight.data.copy_(other.weight.data)",
            "overwritten",
        ),
        ("for step in range(9):\n    update(error())\n    net[0].reset_parameters()", "overwritten"),
        ("net[2] = nn.Linear(4, 3)\n" + LOOP, "holds parameters that are never used"),
        (
            "for step in range(9):\n    net.zero_grad()\n    error().backward()\n"
            "    for p in net.parameters():\n        p.data -= 0 * p.grad",
            "never moves a weight",
        ),
    ],
    ids=["no rate", "loaded", "one layer loaded", "drawn anew", "head replaced", "by hand"],
)
def test_weights_that_stay_are_not_confirmed(body, words, tmp_path, warm_torch):
    run = engine_for(body, tmp_path, warm_torch).verify().run
    assert (run.outcome, words in run.reason) == ("failed", True), run.reason


@pytest.mark.parametrize(
    "body",
    [
        "warm_up = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: float(step > 9))\n"
        + LOOP
        + "    warm_up.step()",
        LOOP + "    for p in net.parameters():\n        p.data.clamp_(-0.05, 0.05)",
        # First-order meta-learning: four tasks start from the same weights, which then follow the last.
        "import copy\nfor meta in range(10**6):\n    start = copy.deepcopy(net.state_dict())\n"
        "    for task in range(4):\n        net.load_state_dict(start)\n        update(error())",
        "groups = [{'params': net[0].parameters(), 'lr': 0}, {'params': net[2].parameters()}]\n"
        "partly = torch.optim.SGD(groups, lr=0.1)\nfor step in range(9):\n    update(error(), partly)",
        "teacher = nn.Linear(4, 1)\nfor step in range(9):\n    x = torch.randn(6, 4)\n"
        "    update((net(x) - teacher(x)).pow(2).mean())",
        "for step in range(9):\n    update(error(), torch.optim.SGD(net.parameters(), lr=0.1))",
    ],
    ids=["warm-up", "clipped", "meta-learning", "a group at rate 0", "a teacher in no optimizer", "new optimizers"],
)
def test_weights_that_are_held_back_on_purpose_are(body, tmp_path, warm_torch):
    run = engine_for(body, tmp_path, warm_torch).verify().run
    assert run.outcome == "confirmed", run.reason


def test_episodes_without_a_reward_do_not_refute_a_mean(tmp_path, warm_torch):
    body = """
        for episode in range(10**6):
            update(-net(torch.randn(6, 4))[:, 0] * float(episode > 4))
    """
    result = engine_for(body, tmp_path, warm_torch).repair()
    assert (result.run.outcome, [fix.code for fix in result.fixed]) == ("confirmed", ["RLF201"]), result.run.reason


def test_a_pause_changes_no_verdict(tmp_path, warm_torch):
    body = """
        import time
        for episode in range(10**6):
            time.sleep(5.5 * (episode == 4))
            update(error() * float(episode > 8))
    """
    assert engine_for(body, tmp_path, warm_torch).verify().run.outcome == "confirmed"


def test_a_run_that_time_cuts_short_is_inconclusive(tmp_path, warm_torch):
    body = "import time\nfor episode in range(10**6):\n    update(error() * 0)\n    time.sleep(600 * (episode == 4))"
    run = engine_for(body, tmp_path, warm_torch, timeout=2).verify().run
    assert (run.outcome, "timed out" in run.reason) == ("inconclusive", True), run.reason
