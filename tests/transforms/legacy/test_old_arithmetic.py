"""Integers, masks and arrays of one element. Each patched program is run."""

import numpy as np
import pytest
from numpy.lib import NumpyVersion
from support.editing import engine_with_run, repaired

from rlfix.repair.rules.rule import Kind

PRELUDE = """\
import math
import numpy as np
import torch
table = torch.arange(1.0, 7.0).view(2, 3)
best, large, small = table.flatten().argmax(), table[0] > 1, table[0] < 3
value = table[:1, :1].numpy()
"""
OLD = "from torch.autograd import Variable\n"
needs_numpy_2_4 = pytest.mark.skipif(NumpyVersion(np.__version__) < "2.4.0", reason="an older NumPy only warns")


@pytest.fixture
def mend(tmp_path):
    return lambda body, **options: repaired(PRELUDE + body + "\n", tmp_path, rules=["faults"], **options)


def result_of(text):
    names = {}
    exec(text, names)
    result = names["result"]
    return result.tolist() if hasattr(result, "tolist") else result


@pytest.mark.parametrize(
    ("body", "meant"),
    [
        ("result = table[best / 3]", [4, 5, 6]),
        ("result = table[best.div(3)]", [4, 5, 6]),
        ("result = table[torch.div(best, 3)]", [4, 5, 6]),
        ("best.div_(3)\nresult = table[best]", [4, 5, 6]),
        ("best /= 1 + 2\nresult = table[best]", [4, 5, 6]),
        ('result = f"{table[best / 3, 0]:.0f}"', "4"),
        ("result = large - small", [-1, 0, 1]),
        ("result = large + small - large", [1, 1, 0]),
        ("keep, rest = 1 - large, 1 - (table[0] > 2)\nresult = keep + rest", [2, 1, 0]),
    ],
)
def test_what_raises_today_gets_its_meaning(mend, body, meant):
    with pytest.raises((IndexError, RuntimeError)):
        result_of(PRELUDE + body)
    assert result_of(mend(body).text) == meant


@needs_numpy_2_4
@pytest.mark.parametrize(
    ("body", "meant"),
    [
        ("result = float(value)", 1),
        ("result = int(np.ones(1) * 2.5)", 2),
        ("result = math.log(value)", 0),
        ("result = np.zeros(2)\nfor t in range(2):\n    result[t] = value * t + 1", [1, 2]),
        ("result = np.zeros((1, 2))\nresult[0, 1] = value[0]", [[0, 1]]),
        ("def read(x):\n    return float(x)\nresult = [read(value), read(2)]", [1, 2]),
    ],
)
def test_an_array_of_one_element_is_a_number_again(mend, body, meant):
    with pytest.raises((TypeError, ValueError)):
        result_of(PRELUDE + body)
    assert result_of(mend(body).text) == meant


@pytest.mark.parametrize(
    ("body", "meant"),
    [
        ("result = (large + small) == 2", [False, True, False]),
        ("result = large + small + large == 3", [False, True, False]),
        ("both = large + small\nresult = small + both > 2", [False, True, False]),
        ("both = large + small\nresult = table[0, both] * (both == 2)", [0, 2, 0]),
    ],
)
@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
def test_masks_are_counted_again(mend, body, meant):
    assert not any(result_of(PRELUDE + body))
    assert result_of(mend(body).text) == meant


def test_a_count_that_is_subtracted_from_can_go_below_zero(mend):
    body = "both = large + small\nresult = (both - 2) * (both != 2)"
    assert result_of(mend(body).text) == [-1, 0, -1]


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("share = best / 3", None),
        (OLD + "share = best / 3", Kind.NOTE),
        (OLD + "share = best / 3.0, table / 3, table.div_(3), best.div(3, rounding_mode='floor')", None),
        (OLD + "half = large.byte() * 0.5", None),
        ("best /= 3", Kind.ADVICE),
        ("best.div_(2.5)\ntable[best]", Kind.ADVICE),
        ("rows = table.argmax(1)\nrows[large[:2]] /= 3\ntable[rows]", Kind.ADVICE),
        ("either = table[0, large + small]", None),
        # A number as an index is a position, where the bytes were a mask.
        ("table[0, large - small]", Kind.ADVICE),
        ("table[0, (1 - large) + (1 - small)]", Kind.ADVICE),
        ("keep = (1 - large) + (1 - small)\ntable[0, keep.view(-1)]", Kind.ADVICE),
        ("float(value[0, 0]), float(value.sum()), float(table[:1, :1]), float(np.ones(2))", None),
        ("rows = np.zeros((3, 1))\nrows[0] = value", None),
        ("rows = np.zeros(3)\nrows[:1] = value[0]\nrows[[0]] = value[0]", None),
        ("rows = np.empty(3, dtype=object)\nrows[0] = value", None),
        ("rows = [0]\nrows[0] = value", None),
        ("def store(rows):\n    rows[0] = value", None),
    ],
)
def test_what_is_not_certain_is_left_alone(mend, body, kind):
    after = mend(body)
    assert after.text == PRELUDE + body + "\n"
    assert {finding.kind for finding in after.findings} == ({kind} if kind else set())


def test_a_traceback_shows_an_array_of_unknown_shape(mend):
    body = "def store(rows, x):\n    rows[0] = x.cpu().numpy()\nresult = np.zeros(2)\n"
    traceback = (
        'Traceback (most recent call last):\n  File "train.py", line 8, in store\n'
        "    rows[0] = x.cpu().numpy()\nValueError: setting an array element with a sequence.\n"
    )
    assert mend(body).findings == []
    assert result_of(mend(body, traceback=traceback).text + "store(result, table[:1, 0])") == [1, 0]


@needs_numpy_2_4
def test_a_run_confirms_a_division_in_place_and_an_array_that_only_it_shows(tmp_path, warm_torch):
    body = """\
net = torch.nn.Linear(3, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
best /= 3
for _ in range(3):
    optimizer.zero_grad()
    scale = float(np.cumsum(np.ones(1)))
    (scale * net(table[best])).sum().backward()
    optimizer.step()
"""
    (tmp_path / "train.py").write_text(PRELUDE + body)
    result = engine_with_run(tmp_path, warm_torch, device="cpu").repair()
    assert (result.run.outcome, [fix.code for fix in result.fixed]) == ("confirmed", ["RLF408", "RLF427"])
