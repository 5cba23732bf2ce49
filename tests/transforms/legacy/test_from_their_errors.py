"""The faults of old programs that only their error shows. Each patched program is run."""

import pickle
import zipfile

import pytest
import torch
from support.editing import engine_with_run, repaired

from rlfix.repair.rules.examples import PRELUDE, explanation
from rlfix.repair.rules.registry import rule_by_code
from rlfix.repair.rules.result import Outcome

TRAINS = "optimizer.zero_grad()\nnet(states).mean().backward()\noptimizer.step()\n"


def saved_on_a_gpu(path, whole=False):
    """torch names the device of each storage in the pickle."""
    network = torch.nn.Linear(4, 1)
    torch.save(network if whole else network.state_dict(), path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, data.replace(pickle.dumps("cpu", 2)[2:10], pickle.dumps("cuda:0", 2)[2:13]))


@pytest.mark.parametrize("code", ["RLF437", "RLF438", "RLF439"])
def test_the_example_is_what_a_run_leads_to(code, tmp_path, warm_torch):
    example, head = explanation(rule_by_code(code)), f"import os\n{PRELUDE}"
    (tmp_path / "train.py").write_text(head + example.before + TRAINS)
    saved_on_a_gpu(tmp_path / "from_a_gpu.pt")
    result = engine_with_run(tmp_path, warm_torch, rules=[code], device="cpu").repair()
    assert [draft.text for draft in result.drafts] == [head + example.after + TRAINS]
    assert result.run.outcome is Outcome.CONFIRMED


def test_rows_that_only_a_run_shows_to_differ(tmp_path, warm_torch):
    body = "import numpy as np\nsame = np.array([[1]] * 2)\nrows = np.array([np.ones(n) for n in (1, 2)])\n"
    (tmp_path / "train.py").write_text(PRELUDE + body + TRAINS)
    result = engine_with_run(tmp_path, warm_torch).repair()
    assert result.run.outcome is Outcome.CONFIRMED and result.drafts[0].text.count("dtype=object") == 1


RESUMES = """\
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
def evaluate(model):
    return model(states)
if os.path.exists("net.pt"):
    model = torch.load("net.pt")
else:
    model = nn.Linear(4, 1){}
torch.save(model, "net.pt")
"""


@pytest.mark.parametrize("move", [".to(device)", ""])
def test_a_whole_network_is_loaded_where_a_new_one_would_be_put(move, tmp_path, monkeypatch):
    text = repaired(f"import os\n{PRELUDE}{RESUMES.format(move)}", tmp_path).text
    assert "weights_only=False" in text and ("map_location" in text) == bool(move)
    if move:
        monkeypatch.chdir(tmp_path)
        saved_on_a_gpu(tmp_path / "net.pt", whole=True)
        exec(text, {})


def test_a_scalar_on_the_gpu_is_read_as_a_number_too(tmp_path, warm_torch):
    update = "import numpy as np\nx = np.zeros(6)\nsize = returns.cuda().norm()\nx += {} * returns.numpy()\n"
    (tmp_path / "train.py").write_text(PRELUDE + update.format("size") + TRAINS)
    result = engine_with_run(tmp_path, warm_torch, device="simulated").repair()
    assert result.drafts[0].text == PRELUDE + update.format("size.item()") + TRAINS
