"""Runs the snippets of a JSON list on stdin and prints their outcomes. Usage: run_table.py simulated|real."""

import ast
import copy
import importlib.util
import io
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn, optim
from torch.nn.utils import rnn

PACKAGE = Path(__file__).parents[4] / "rlfix/probe/inside/gpu"


def simulate():
    """Loads the package under a name of its own, as the probe does."""
    spec = importlib.util.spec_from_file_location("_private_gpu", PACKAGE / "__init__.py")
    gpu = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(gpu)
    gpu.install()
    gpu.enter_thread()
    return gpu


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return file


def stepped(optimizer):
    for parameter in optimizer.param_groups[0]["params"]:
        parameter.sum().backward()
    optimizer.step()
    return optimizer


def fresh_names():
    names = {"torch": torch, "nn": nn, "F": nn.functional, "optim": optim, "np": np, "copy": copy, "pickle": pickle}
    names.update(saved=saved, stepped=stepped, Normal=torch.distributions.Normal)
    names.update({name: value for name, value in vars(rnn).items() if name.endswith("_sequence")})
    for prefix, device in (("g", "cuda"), ("c", "cpu")):
        names[prefix] = torch.ones(2, 2, device=device)
        names[prefix + "v"] = torch.ones(2, device=device)
        names[prefix + "0"] = torch.ones((), device=device)
        names[prefix + "i"] = torch.arange(2, device=device)
        names[prefix + "m"] = torch.ones(2, 2, dtype=torch.bool, device=device)
        names[prefix + "w"] = torch.ones(2, device=device, requires_grad=True)
    return names


def outcome(code, gpu):
    names, module = {**fresh_names(), "gpu": gpu}, ast.parse(code)
    last = module.body.pop().value if isinstance(module.body[-1], ast.Expr) else ast.Constant(None)
    try:
        exec(compile(module, "<row>", "exec"), names)
        value = eval(ast.unparse(last), names)
    except Exception as error:
        return {"error": type(error).__name__, "message": str(error)}
    return {"value": str(value.device) if isinstance(value, torch.Tensor) else value}


if __name__ == "__main__":
    simulation = simulate() if sys.argv[1] == "simulated" else None
    if torch.cuda.is_available():
        print(json.dumps({code: outcome(code, simulation) for code in json.load(sys.stdin)}))
