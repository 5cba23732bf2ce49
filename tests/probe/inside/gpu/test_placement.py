"""The placement table, and what real programs need beyond it. The simulation never enters this process."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from probe.inside.gpu.placement_table import ROWS, Raises
from probe.inside.gpu.programs import PROGRAMS, SIMULATION_ONLY

EVERYWHERE = [pytest.param(row.code, row.outcome, id=row.code) for row in ROWS]
EVERYWHERE += [pytest.param(*program, id=name) for name, program in PROGRAMS.items()]
SIMULATED = EVERYWHERE + [pytest.param(*program, id=name) for name, program in SIMULATION_ONLY.items()]


def run(cases, device):
    codes = json.dumps([case.values[0] for case in cases])
    command = [sys.executable, str(Path(__file__).with_name("run_table.py")), device]
    finished = subprocess.run(command, input=codes, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout or "null")


@pytest.fixture(scope="module")
def simulated():
    return run(SIMULATED, "simulated")


@pytest.fixture(scope="module")
def real():
    return run(EVERYWHERE, "real") or pytest.skip("no CUDA device")


def assert_outcome(seen, expected):
    if isinstance(expected, Raises):
        assert seen.get("error") == expected.error, seen
        assert expected.message in seen["message"]
    else:
        assert seen == {"value": json.loads(json.dumps(expected))}


@pytest.mark.parametrize(("code", "expected"), SIMULATED)
def test_on_the_simulated_gpu(simulated, code, expected):
    assert_outcome(simulated[code], expected)


@pytest.mark.gpu
@pytest.mark.parametrize(("code", "expected"), EVERYWHERE)
def test_on_real_cuda(real, code, expected):
    assert_outcome(real[code], expected)


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)


def test_importing_the_package_does_not_import_torch():
    assert run_python("import sys, rlfix.probe.inside.gpu; print('torch' in sys.modules)").stdout == "False\n"


def test_a_program_can_hide_the_gpu():
    finished = run_python(
        "import os, torch\n"
        "from rlfix.probe.inside import gpu\n"
        "gpu.install(); gpu.enter_thread()\n"
        "for visible in ('0', '', '-1'):\n"
        "    os.environ['CUDA_VISIBLE_DEVICES'] = visible\n"
        "    print(torch.cuda.is_available(), torch.cuda.device_count())\n"
        "torch.ones(1).cuda()"
    )
    assert finished.stdout.splitlines() == ["True 1", "False 0", "False 0"]
    assert "RuntimeError: No CUDA GPUs are available" in finished.stderr
