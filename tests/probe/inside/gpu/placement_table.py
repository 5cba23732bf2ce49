"""Where results live and which mixes are refused: one table, for the simulation and for real CUDA.

A row is code and its outcome: the device of the last expression, its value, or an error's type and a part
of its message. The names in the code are made afresh for each row by `run_table.py`:

    g, c      float (2, 2) on the GPU and on the CPU        gv, cv    float (2,)
    g0, c0    float, 0-dim                                  gi, ci    the indices [0, 1]
    gm, cm    boolean (2, 2)                                gw, cw    float (2,), requiring a gradient

Sources are paths in the pytorch/pytorch repository.
The outcomes are read from them, and agree with an H100 under torch 2.11.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Raises:
    error: str
    message: str


@dataclass(frozen=True)
class Row:
    code: str
    outcome: object
    source: str


GPU, CPU = "cuda:0", "cpu"
MIXED = Raises("RuntimeError", "same device")
NO_NUMPY = Raises("TypeError", "can't convert cuda:0 device type tensor to numpy")
NO_ALIAS = Raises("TypeError", "expected TensorOptions(")
GPU_INDEX = Raises("RuntimeError", "indices should be either on cpu or on the same device")
RNN_IN_EVAL = Raises("RuntimeError", "cudnn RNN backward can only be called in training mode")

BY_SOURCE: dict[str, list[tuple[str, object]]] = {
    "seen on an H100, whose wordings vary": [
        *((code, Raises("RuntimeError", "")) for code in ("F.mse_loss(g0, c0)", "torch.addcdiv(g, g, c0)")),
        *((code, Raises("RuntimeError", "")) for code in ("torch.lerp(g, c0, g)", "torch.logical_and(c0, g)")),
    ],
    "aten/src/ATen/TensorIterator.cpp: compute_types": [
        ("g + g", GPU),
        ("c + c", CPU),
        ("g + c", MIXED),
        ("c * g", MIXED),
        ("g - 1", GPU),
        ("2 - g", GPU),
        ("g * c0", GPU),
        ("c0 / g", GPU),
        ("g0 + c0", GPU),
        ("c * g0", MIXED),
        ("g * torch.ones(1)", MIXED),
        ("g += c0; g", GPU),
        ("g += c", MIXED),
        ("c0 += g0", MIXED),
        ("g > c", MIXED),
        ("g == c0", GPU),
        ("gm & cm", MIXED),
        ("torch.add(g, g, out=c)", MIXED),
        ("torch.maximum(g, c0)", GPU),
        ("torch.min(g, c)", MIXED),
        ("g ** c", MIXED),
        ("torch.addcmul(g, g, c)", MIXED),
        ("torch.lerp(g, c, 0.5)", MIXED),
        ("g.exp().sum()", GPU),
        ("g.max(1).indices", GPU),
    ],
    "aten/src/ATen/core/op_registration/adaption.h, for what has no `device_check: NoCheck` in native_functions.yaml": [
        ("torch.cat([g, g])", GPU),
        ("torch.cat([g, c])", MIXED),
        ("torch.stack([g0, g0])", GPU),
        ("torch.stack([g0, c0])", MIXED),
        ("g @ g", GPU),
        ("g @ c", MIXED),
        ("torch.addmm(g, c, g)", MIXED),
        ("torch.bmm(g[None], c[None])", MIXED),
        ("gv.dot(cv)", MIXED),
        ("g.gather(1, gi[:, None])", GPU),
        ("g.gather(1, ci[:, None])", MIXED),
        ("g.index_select(0, ci)", MIXED),
        ("c.scatter(1, gi[:, None], c)", MIXED),
        ("g.index_add(0, ci, g)", MIXED),
        ("g.masked_select(cm)", MIXED),
        ("g.clamp(min=c0)", MIXED),
        ("g.clamp(-g0, g0)", GPU),
        ("g.clamp_min(c0)", MIXED),
        ("torch.logaddexp(g, c0)", MIXED),
        ("torch.searchsorted(gv, c0)", MIXED),
        ("F.huber_loss(g0, c0)", MIXED),
        ("torch.equal(g, c)", MIXED),
        ("torch.normal(g, c)", MIXED),
        ("torch.normal(g, c0)", MIXED),
        ("torch.multinomial(g, 1)", GPU),
        ("nn.Linear(2, 2).cuda()(c)", MIXED),
        ("nn.Linear(2, 2)(g)", MIXED),
        ("nn.Embedding(2, 2).cuda()(ci)", MIXED),
        ("nn.LayerNorm(2)(g)", MIXED),
        ("F.cross_entropy(g, ci)", MIXED),
        ("F.cross_entropy(g, gi, weight=cv)", MIXED),
        ("F.cross_entropy(g, gi)", GPU),
    ],
    "aten/src/ATen/native/native_functions.yaml: a number for one bound selects the `clamp` that takes two Scalars": [
        ("g.clamp(0, c0)", GPU),
        ("g.clamp(np.float32(0), c0)", GPU),
        ("torch.clamp(c, min=0, max=g0)", CPU),
    ],
    "torch/testing/_internal/common_methods_invocations.py: error_inputs_where, error_inputs_masked_fill": [
        ("c.masked_fill(cm, g0)", MIXED),
        ("torch.where(gm, g, c)", MIXED),
        ("torch.where(cm, g, g)", MIXED),
        ("torch.where(gm, c, c)", MIXED),
    ],
    "torch/_refs/__init__.py: where, masked_fill": [
        ("torch.where(gm, g, c0)", GPU),
        ("g.masked_fill(gm, c0)", GPU),
    ],
    "aten/src/ATen/native/TensorAdvancedIndexing.cpp: _index_put_impl_, and the check of the indices' device": [
        ("g[ci]", GPU),
        ("g[cm]", GPU),
        ("g[ci, gi]", GPU),
        ("c[gi]", GPU_INDEX),
        ("c[gm]", GPU_INDEX),
        ("c[:, gi]", GPU_INDEX),
        ("g[gi] = c0; g", GPU),
        ("g[cm] = 0; g", GPU),
        ("g[gi] = c", MIXED),
        ("c[ci] = g", MIXED),
    ],
    "aten/src/ATen/native/TensorAdvancedIndexingUtils.h: make_info moves the indices of a write": [
        ("c[gi] = 0; c", CPU),
        ("c[gi] = c * 2; c.sum().item()", 8.0),
        ("c[gm] = 0; c", CPU),
        ("c[:, gi] = cv; c", CPU),
        ("c.index_put_((gi,), cv)", CPU),
        ("c.index_put((gi,), cv, accumulate=True)", CPU),
        ("c[gi] = g", MIXED),
    ],
    "aten/src/ATen/native/cudnn/RNN.cpp: _cudnn_rnn_backward_input; aten/src/ATen/native/RNN.cpp: use_cudnn": [
        ("nn.LSTM(2, 2).cuda().eval()(g)[0].sum().backward()", RNN_IN_EVAL),
        ("nn.LSTM(2, 2).cuda().eval()(g)[1][1].sum().backward()", RNN_IN_EVAL),
        ("m = nn.GRU(2, 2).cuda().eval(); y = m(g)[0]; m.train(); y.sum().backward()", RNN_IN_EVAL),
        ("nn.RNN(2, 2).cuda().eval()(pack_sequence([g]))[0].data.sum().backward()", RNN_IN_EVAL),
        ("nn.GRU(2, 2).cuda().eval().requires_grad_(False)(g * gw)[0].sum().backward()", RNN_IN_EVAL),
        ("m = nn.GRU(2, 2).cuda(); y = m(g)[0]; m.eval(); y.sum().backward()", None),
        ("y = nn.GRU(2, 2).cuda().eval()(g)[0]; torch.autograd.grad(y.sum(), y)[0]", GPU),
        ("(nn.GRU(2, 2).cuda().eval().requires_grad_(False)(g)[0] * gw).sum().backward()", None),
        ("nn.GRU(2, 2).eval()(c)[0].sum().backward()", None),
        ("nn.GRUCell(2, 2).cuda().eval()(g).sum().backward()", None),
        (
            "with torch.backends.cudnn.flags(enabled=False): y = nn.GRU(2, 2).cuda().eval()(g)[0]\ny.sum().backward()",
            None,
        ),
    ],
    "torch/csrc/autograd/python_variable_indexing.cpp: a view is selected, then copied to": [
        ("g[0] = cv; g", GPU),
        ("c[0] = gv; c", CPU),
        ("g[:] = c; g", GPU),
    ],
    "aten/src/ATen/TensorIndexing.h: a 0-dim index is read as a number, and a value loses its leading ones": [
        ("c[gi[0]]", CPU),
        ("c[gm[0, 0]]", CPU),
        ("g[gi] = torch.ones(1); g", GPU),
    ],
    "torch/csrc/utils/tensor_new.cpp: legacy_tensor_generic_ctor_new, internal_new_from_data": [
        ("torch.FloatTensor(g)", NO_ALIAS),
        ("torch.cuda.FloatTensor(c)", NO_ALIAS),
        ("c.new(g)", NO_ALIAS),
        ("g.new(c)", NO_ALIAS),
        ("g.new(g)", GPU),
        ("torch.FloatTensor(c)", CPU),
        ("torch.FloatTensor([g0, g0])", CPU),
        ("torch.cuda.FloatTensor(g)", GPU),
        ("torch.Tensor(g)", GPU),
    ],
    "tools/autograd/templates/python_variable_methods.cpp: THPVariable_cuda": [
        ("c.cuda(torch.device('cuda'))", GPU),
        ("c.cuda('cpu')", Raises("RuntimeError", "must be cuda device")),
        ("c.cuda(-1)", Raises("RuntimeError", "must not be negative")),
    ],
    "torch/_tensor_docs.py: to, cuda, cpu, type, type_as, copy_, new_*, numpy, get_device, pin_memory": [
        ("c.to('cuda')", GPU),
        ("c.to(0)", GPU),
        ("c.to(device=torch.device('cuda', 0), dtype=torch.float64)", GPU),
        ("c.to(g)", GPU),
        ("g.to(c)", CPU),
        ("g.to(torch.int64)", GPU),
        ("c.to('cuda'); c", CPU),
        ("g.cpu(); g", GPU),
        ("g.cuda() is g and g.to('cuda') is g and c.cpu() is c", True),
        ("c.cuda().zero_(); c.sum().item()", 4.0),
        ("cw.cuda().is_leaf", False),
        ("c.type(torch.cuda.FloatTensor)", GPU),
        ("c.type('torch.cuda.LongTensor').type()", "torch.cuda.LongTensor"),
        ("g.type(torch.FloatTensor)", CPU),
        ("g.type(torch.float64)", GPU),
        ("c.type_as(g)", GPU),
        ("c.copy_(g)", CPU),
        ("g.copy_(c)", GPU),
        ("c.view_as(g)", CPU),
        ("g.new_zeros(3)", GPU),
        ("g.new_tensor([1.0])", GPU),
        ("g.new_ones(3, device='cpu')", CPU),
        ("g.numpy()", NO_NUMPY),
        ("g.numpy(force=True).shape", (2, 2)),
        ("g.cpu().numpy().shape", (2, 2)),
        ("(g.get_device(), g.is_cuda, c.is_cuda)", (0, True, False)),
        ("c.pin_memory().is_pinned() and not c.is_pinned()", True),
        ("c.pin_memory().cuda(non_blocking=True)", GPU),
    ],
    "torch/_torch_docs.py: the `device` argument of the constructors": [
        ("torch.zeros(2, device='cuda')", GPU),
        ("torch.arange(2, device=0)", GPU),
        ("torch.zeros(2, device='cuda', requires_grad=True).is_leaf", True),
        ("torch.randn_like(g)", GPU),
        ("torch.ones_like(g, device='cpu')", CPU),
        ("torch.tensor([g0, g0])", CPU),
        ("torch.tensor(g)", GPU),
        ("torch.as_tensor(g) is g", True),
        ("torch.as_tensor(c, device='cuda'); c", CPU),
        ("a = np.ones(2); torch.as_tensor(a, device='cuda').zero_(); a.sum()", 2.0),
        ("torch.normal(0.0, 1.0, (2,), device='cuda')", GPU),
        ("torch.rand(2, device='cuda', generator=torch.Generator('cuda').manual_seed(0))", GPU),
    ],
    "aten/src/ATen/core/Generator.h: check_generator": [
        ("torch.rand(2, device='cuda', generator=torch.Generator())", Raises("RuntimeError", "for generator")),
        ("c.normal_(generator=torch.Generator('cuda'))", Raises("RuntimeError", "for generator")),
    ],
    "torch/utils/_device.py: DeviceContext": [
        ("with torch.device('cuda'): x = torch.eye(2)\nx", GPU),
        ("with torch.device('cuda'): x = torch.eye(2, device='cpu')\nx", CPU),
        ("with torch.device('cuda'): x = torch.zeros_like(c)\nx", CPU),
        ("with torch.device('cuda'): x = nn.Linear(2, 2)\nx.weight", GPU),
        ("with torch.device('cuda'): x = torch.tensor(c)\nx", GPU),
        ("with torch.device('cuda'): x = torch.normal(0.0, 1.0, (2,))\nx", CPU),
        ("with torch.device('cuda'): pass\ntorch.eye(2)", CPU),
    ],
    "torch/_tensor.py: __array__, __deepcopy__, __reduce_ex__": [
        ("np.asarray(g)", NO_NUMPY),
        ("np.mean([g0, g0])", NO_NUMPY),
        ("copy.deepcopy(g)", GPU),
        ("copy.deepcopy(nn.Linear(2, 2).cuda()).weight", GPU),
        ("pickle.loads(pickle.dumps(g))", GPU),
    ],
    "torch/serialization.py: _get_restore_location": [
        ("torch.load(saved(g))", GPU),
        ("torch.load(saved(c))", CPU),
        ("torch.load(saved(g), map_location='cpu')", CPU),
        ("torch.load(saved(c), map_location=torch.device('cuda'))", GPU),
        ("torch.load(saved(g), map_location={'cuda:0': 'cpu'})", CPU),
        ("torch.load(saved(g), map_location=lambda storage, location: storage)", CPU),
        ("torch.load(saved(c), map_location=lambda storage, location: storage.cuda(0))", GPU),
    ],
    "torch/nn/modules/module.py: _apply": [
        ("nn.Linear(2, 2).to('cuda')(g)", GPU),
        ("nn.Linear(2, 2).to(0).bias", GPU),
        ("nn.Linear(2, 2).cuda().cpu().weight", CPU),
        ("nn.BatchNorm1d(2).cuda().running_mean", GPU),
        ("m = nn.Linear(2, 2); m.constant = c; m.cuda().constant", CPU),
        ("m = nn.Linear(2, 2); w = m.weight; m.cuda().weight is w", True),
        ("m = nn.Linear(2, 2); m(c).sum().backward(); m.cuda().weight.grad", GPU),
    ],
    "torch/csrc/autograd/engine.cpp: validate_outputs": [
        ("(gw * 2).sum().backward(); gw.grad", GPU),
        ("cw.cuda().sum().backward(); cw.grad", CPU),
        ("(gw * 2).backward(cv)", Raises("RuntimeError", "invalid gradient at index 0")),
        ("gw.sum().backward(c0); gw.grad", GPU),
        ("torch.autograd.grad(gw * 2, gw, cv)", Raises("RuntimeError", "invalid gradient at index 0")),
        ("torch.autograd.grad(gw.sum(), gw)[0]", GPU),
        ("torch.autograd.grad(cw.cuda(), cw, gv)[0]", CPU),
        ("seen = []; gw.register_hook(seen.append); (gw * 2).sum().backward(); seen[0]", GPU),
    ],
    "torch/csrc/autograd/python_variable.cpp: THPVariable_set_grad": [
        ("gw.grad = cv", Raises("RuntimeError", "assign")),
        ("cw.grad = gv", Raises("RuntimeError", "assign")),
        ("gw.grad = gv; gw.grad", GPU),
    ],
    "aten/src/ATen/native/RNN.h: check_attributes": [
        ("nn.LSTM(2, 2).cuda()(g)[1][0]", GPU),
        ("nn.GRU(2, 2).cuda()(g, cv[None])", Raises("RuntimeError", "Input and hidden tensors are not at the same")),
        ("nn.LSTM(2, 2).cuda()(c)", Raises("RuntimeError", "Input and parameter tensors are not at the same")),
    ],
    "torch/nn/utils/rnn.py: PackedSequence, pack_padded_sequence": [
        ("pack_padded_sequence(g[..., None], [2, 1]).data", GPU),
        ("pack_padded_sequence(g[..., None], [2, 1]).batch_sizes", CPU),
        ("pack_padded_sequence(g[..., None], 2 - gi)", Raises("RuntimeError", "should be a 1D CPU int64 tensor")),
        ("p = pack_sequence([g[:1], g], enforce_sorted=False); pad_packed_sequence(nn.GRU(2, 2).cuda()(p)[0])[0]", GPU),
        ("pad_packed_sequence(pack_sequence([g[:1], g], enforce_sorted=False))[1]", CPU),
    ],
    "torch/distributions/utils.py: broadcast_all": [
        ("Normal(gv, 1.0).sample()", GPU),
        ("Normal(gv, c0).scale", CPU),
        ("Normal(g0, c0).log_prob(gv)", GPU),
        ("Normal(gv, gv).log_prob(cv)", MIXED),
    ],
    "torch/optim/optimizer.py: _process_value_according_to_param_policy": [
        ("stepped(optim.Adam([gw])).state[gw]['exp_avg']", GPU),
        ("stepped(optim.Adam([gw])).state[gw]['step']", CPU),
        ("stepped(optim.Adam([gw, cw])).state[cw]['exp_avg']", CPU),
        (
            "o = optim.Adam([gw]); o.load_state_dict(stepped(optim.Adam([cw])).state_dict()); o.state[gw]['exp_avg']",
            GPU,
        ),
    ],
}

ROWS = [Row(code, outcome, source) for source, rows in BY_SOURCE.items() for code, outcome in rows]
