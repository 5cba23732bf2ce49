"""Values are followed through Python's ways of passing them about."""

import pytest
from support.editing import repaired
from support.inference import inferred

from rlfix.analysis.model.values import is_tensor

START = """\
import collections, copy, dataclasses, functools, random, typing
import torch
from torch import nn
net = nn.Linear(4, 3)
out = net(torch.ones(2, 4))
"""
WAYS = {
    "attribute": "class Box:\n  def put(self, x): self.held = x\nb = Box(); b.put(out); got = b.held",
    "property": "class Box:\n  @property\n  def it(self): return out\ngot = Box().it",
    "inheritance": "class A:\n  def f(self): return out\nclass B(A):\n  def f(self): return super().f()\ngot = B().f()",
    "closure": "def make(x):\n  return lambda: x\ngot = make(out)()",
    "global": "def keep():\n  global got\n  got = out\nkeep()",
    "dict": "d = {'a': 1}; d['b'] = out; got = d['b']",
    "defaultdict": "d = collections.defaultdict(list); d['a'].append(out); got = d['a'][0]",
    "starred": "first, *rest = 1, 2, out; got = rest[-1]",
    "keywords": "def f(a, *, b): return b\ngot = f(1, **{'b': out})",
    "partial": "got = functools.partial(lambda a, b: a, out)(2)",
    "dataclass": "@dataclasses.dataclass\nclass R:\n  a: int\n  b: object = None\ngot = R(1, b=out).b",
    "typed tuple": "class R(typing.NamedTuple):\n  a: int\n  b: object\n_, got = R(1, out)",
    "replay buffer": (
        "T = collections.namedtuple('T', 'a b'); memory = collections.deque(maxlen=99)\n"
        "for i in range(50): memory.append(T(i, out))\n"
        "got = T(*zip(*random.sample(memory, 8))).b[0]"
    ),
    "early return": "def f(x):\n  if random.random() < 0.5:\n    return out\n  return out * 2\ngot = f(1)",
    "next iteration": "last = None\nfor i in range(9):\n  got = last\n  last = out",
}


@pytest.mark.parametrize("way", WAYS)
def test_a_tensor_keeps_its_facts(way):
    node = inferred(START + WAYS[way], "got")
    assert (node.shape, node.graph, node.device) == ((2, 3), True, "cpu")


def test_across_files_with_aliases_and_stars(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "__init__.py").write_text("from .nets import *\n")
    (tmp_path / "lib" / "nets.py").write_text("from torch.nn import Linear as L\ndef make(n): return L(4, n)\n")
    assert inferred("import torch as t\nimport lib", "lib.make(7)(t.ones(4))", tmp_path).shape == (7,)


@pytest.mark.parametrize(
    ("program", "shape"),
    [
        ("xs = []\nfor i in range(5): xs.append(out)", (5, 2, 3)),
        ("xs = []\nfor i in range(5):\n  for j in range(3): xs.append(out)", (15, 2, 3)),
        ("xs = [out for _ in range(7)]", (7, 2, 3)),
        ("xs = []\nwhile random.random() < 0.9: xs.append(out)", (None, 2, 3)),
        ("xs = []\nfor i in range(5):\n  xs.append(out)\n  if random.random() < 0.5: break", (None, 2, 3)),
    ],
)
def test_the_length_of_a_list(program, shape):
    assert inferred(START + program, "torch.stack(xs)").shape == shape


def test_no_grad_gives_no_graph():
    assert inferred(START + "with torch.no_grad():\n  got = net(out)", "got").graph is False


def test_what_is_not_known_is_unknown():
    assert is_tensor(inferred(START + "import elsewhere", "elsewhere.f(out)")) is None
    assert inferred(START + "import elsewhere", "net(elsewhere.f())").shape is None
    assert inferred(START + "if random.random() < 0.5: net.cuda()", "net.weight").device is None


@pytest.mark.parametrize(
    "program",
    [
        "def f(n): return f(n - 1) + g(n)\ndef g(n): return f(n)\nf(torch.ones(1)).backward()",
        "import other\nother.a.backward()",
        "xs = []\nxs.append(xs)\ntorch.stack(xs).sum().backward()\ntorch.tensor(xs)",
        "class A(B): pass\nclass B(A): pass\nA().b.backward()",
        "x = torch.ones(1)\n" + "".join(f"{' ' * n}for i in range(9):\n" for n in range(18)) + " " * 18 + "x = x + x",
        "x = torch.autograd.Variable(" + " + ".join(["torch.ones(1)"] * 900) + ")",
    ],
    ids=["recursion", "import cycle", "list in itself", "class cycle", "deep loops", "long sum"],
)
def test_it_ends_and_edits_nothing(program, tmp_path):
    source = f"import torch\n{program}\n"
    assert repaired(source, tmp_path, others={"other.py": "from train import b as a\nimport train\n"}).text == source
