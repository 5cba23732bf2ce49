"""The facts about torch that decide a fix."""

import pytest
import torch
from torch import nn
from torch.autograd import Variable


@pytest.fixture
def weight():
    return torch.tensor([0.5, 2.0], requires_grad=True)


def test_variable_is_a_new_detached_object(weight):
    wrapped = Variable(weight * 2)
    assert not wrapped.requires_grad
    plain = torch.ones(2)
    assert Variable(plain) is not plain
    assert Variable(plain).data_ptr() == plain.data_ptr()


def test_volatile_is_ignored(weight):
    with pytest.warns(UserWarning, match="volatile"):
        assert (Variable(torch.ones(2), volatile=True) * weight).requires_grad


def test_detach_shares_the_version_counter_and_data_does_not(weight):
    loss = weight.pow(2).sum()
    weight.data.clamp_(0, 1)
    loss.backward(retain_graph=True)
    weight.detach().clamp_(0, 1)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_assigning_to_data_rebinds_the_storage(weight):
    other = torch.zeros(3)
    weight.data = other
    assert (weight.shape, weight.data_ptr()) == (other.shape, other.data_ptr())


def test_packed_data_carries_the_graph(weight):
    assert nn.utils.rnn.pack_sequence([weight * 2]).data.requires_grad


def test_a_scalar_has_no_element():
    assert isinstance(torch.ones(2).data[0], torch.Tensor)
    with pytest.raises(IndexError, match="0-dim"):
        torch.ones(2).sum().data[0]


def test_constructors_flatten_one_element_tensors_and_stack_does_not():
    items = [torch.ones(1, dtype=torch.float64)] * 3
    assert (torch.tensor(items).shape, torch.stack(items).shape) == ((3,), (3, 1))
    assert torch.Tensor(items).dtype == torch.float32
    with pytest.raises(TypeError):
        torch.stack([1.0, 2.0])


def test_the_mean_of_a_broadcast_sum_is_harmless():
    column, vector = torch.rand(5, 1), torch.rand(5)
    assert torch.allclose((column + vector).mean(), (column[:, 0] + vector).mean())
    assert not torch.allclose((column * vector).mean(), (column[:, 0] * vector).mean())


def test_a_step_outdates_a_graph_that_saved_the_weight(weight):
    waiting = weight.pow(2).sum()
    weight.sum().backward()
    torch.optim.SGD([weight], lr=0.1).step()
    with pytest.raises(RuntimeError, match="inplace"):
        waiting.backward()


def test_zero_grad_drops_a_lent_gradient_without_clearing_it(weight):
    borrower = torch.ones(2, requires_grad=True)
    weight.sum().backward()
    borrower.grad = weight.grad
    torch.optim.SGD([borrower], lr=0.1).zero_grad()
    assert borrower.grad is None
    assert weight.grad.tolist() == [1, 1]


def test_module_to_moves_buffers_and_not_attributes():
    module = nn.Module()
    module.plain = torch.ones(1)
    module.register_buffer("kept", torch.ones(1), persistent=False)
    module.to("meta")
    assert (module.plain.device.type, module.kept.device.type, dict(module.state_dict())) == ("cpu", "meta", {})


def test_a_moved_leaf_is_no_leaf(weight):
    assert not weight.to("meta").is_leaf


def test_not_flips_the_bits_of_a_byte():
    assert (~torch.tensor([1], dtype=torch.uint8)).item() == 254
