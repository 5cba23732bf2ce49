"""The history of an error's operands leads to its cause, with no rule. The later cases need RLFIX_ALL_FIXTURES=1."""

import os

import pytest
from support.crashing import program
from support.editing import engine_with_run

CAUSES = [
    """
    CLASSES = 1  # the cause
    class M(nn.Module):
        def __init__(self, n):
            super().__init__()
            self.f = nn.Linear(4, n)
        def forward(self, x):
            return F.log_softmax(self.f(x), 1)
    m = M(CLASSES)
    F.nll_loss(m(states), actions)
    """,
    """
    text = torch.randint(9, (6, 2))  # the cause
    emb = nn.Embedding(9, 4)
    h = emb(text)
    h = h.unsqueeze(1)
    nn.Conv2d(1, 2, (3, 4))(h)
    """,
    """
    r = returns[:1]
    r = (r - r.mean()) / r.std()  # the cause
    o = torch.optim.SGD(net.parameters(), lr=0.1)
    for i in range(2):
        d = torch.distributions.Categorical(logits=net(states))
        l = (d.log_prob(actions) * r).mean()
        o.zero_grad()
        l.backward()
        o.step()
    """,
    """
    def act(x):  # the cause
        if x.sum() > 100:
            return x
    y = act(states)
    net(y)
    """,
    """
    items = []  # the cause
    for i in range(3):
        if returns[i] > 100:
            items.append(states[i])
    torch.stack(items)
    """,
    """
    class D(torch.utils.data.Dataset):
        def __len__(self): return 4
        def __getitem__(self, i):
            return states[i], 0, i  # the cause
    loader = torch.utils.data.DataLoader(D(), batch_size=2)
    for x, y in loader:
        pass
    """,
    """
    x = net(states)  # the cause
    def f(x):
        if x.dim() != 4:
            raise ValueError("wrong")
    f(x.tanh())
    """,
    """
    memory = np.zeros((10, 5))  # the cause
    def store(s):
        memory[0] = s
    store(np.zeros(4))  # the cause
    """,
    """
    class M(nn.Module):
        def __init__(self, n):
            super().__init__()
            self.rnn = nn.LSTM(n, 3)
        def forward(self, x):
            return self.rnn(x.transpose(0, 1))
    m = M(5)  # the cause
    x = torch.randn(2, 6, 4)
    m(x)
    """,
    """
    vocab = {"a": 1, "b": 2, "c": 3}
    size = len(vocab)  # the cause
    emb = nn.Embedding(size, 4)
    emb(torch.tensor([1, 2, 3]))
    """,
    """
    images = torch.randn(6, 1, 4, 4)  # the cause
    h = nn.Conv2d(1, 2, 3)(images)
    h = F.max_pool2d(h, 2)
    h = nn.Conv2d(2, 2, 1)(h)
    h = F.max_pool2d(h, 2)
    """,
    """
    pos = nn.Parameter(torch.zeros(1, 5, 4))
    text = torch.randint(9, (6, 7))  # the cause
    h = nn.Embedding(9, 4)(text)
    h = nn.Linear(4, 4)(h)
    h + pos
    """,
    """
    class D(torch.utils.data.Dataset):
        def __len__(self): return 4
        def __getitem__(self, i):
            x = np.random.rand(3 + i % 2, 5)  # the cause
            return x, 0
    for x, y in torch.utils.data.DataLoader(D(), batch_size=2):
        pass
    """,
    """
    class D(torch.utils.data.Dataset):
        def __len__(self): return 4
        def __getitem__(self, i):
            if i == 1:
                return None  # the cause
            return states[i], 0
    for x, y in torch.utils.data.DataLoader(D(), batch_size=2):
        pass
    """,
    """
    class M(nn.Module):
        def forward(self, x):
            return x, x, x  # the cause
    m = M()
    a, b = m(states)
    """,
    """
    class A:
        def __init__(self):
            self.h = None  # the cause
        def f(self):
            return self.h.detach()
    A().f()
    """,
    """
    def f(x, mask=None):  # the cause
        return x * mask
    f(states)
    """,
    """
    keep = returns > 100  # the cause
    s = net(states)
    s = s[keep]
    s = s * 2
    s.max()
    """,
    """
    x = net(states)
    y = torch.log(x)  # the cause
    z = y * 2 + 1
    torch.distributions.Categorical(logits=z)
    """,
    """
    labels = np.random.randint(1, 4, 60)  # the cause
    ds = torch.utils.data.TensorDataset(torch.randn(60, 4), torch.from_numpy(labels))
    for x, y in torch.utils.data.DataLoader(ds, batch_size=20):
        F.cross_entropy(net(x), y)
    """,
    """
    batch = {"image": states}  # the cause
    def f(b):
        return net(b["img"])
    f(batch)
    """,
    """
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(states), 8, drop_last=True)  # the cause
    total = 0
    for (x,) in loader:
        total += net(x).mean().item()
    print(total / len(loader))
    """,
    """
    class M(nn.Module):
        def forward(self, x, y):  # the cause
            return x
    m = M()
    m(states)
    """,
    """
    x = torch.randn(2, 1, 7, 7)  # the cause
    a = nn.Conv2d(1, 2, 3, padding=1)(x)
    b = F.max_pool2d(a, 2)
    b = nn.Conv2d(2, 3, 3, padding=1)(b)
    b = F.interpolate(b, scale_factor=2)
    torch.cat([a, b], 1)
    """,
]


def lines_of(operand):
    while operand and operand.origin:
        yield operand.origin.line
        operand = operand.earlier


@pytest.mark.parametrize("body", CAUSES if os.environ.get("RLFIX_ALL_FIXTURES") else CAUSES[:6])
def test_it_names_the_line_of_the_cause(body, tmp_path, warm_torch):
    source = program(body)
    (tmp_path / "train.py").write_text(source)
    operands = engine_with_run(tmp_path, warm_torch, device="cpu").verify().run.raised.operands
    causes = {number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# the cause")}
    assert causes and causes <= {line for operand in operands for line in lines_of(operand)}
    assert all(len(list(lines_of(operand))) <= 5 for operand in operands)
