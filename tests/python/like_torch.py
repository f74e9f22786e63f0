"""Compares an import with eager PyTorch, without the check that `from_torch` makes of itself."""

import copy

import torch

import halfulp as hu
from halfulp.pytorch.routing import convert


def numbers(*shape, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=torch.float64).to(
        dtype
    )


def assert_same(ours, theirs):
    torch.testing.assert_close(hu.to_torch(ours), theirs.detach(), equal_nan=True)


def assert_like_torch(function, x, gradients=True):
    """The network is made at other values than it is run on, so nothing of the example can be in it."""
    network = convert(function, x).network
    assert hu.from_torch(function, x).output_names == ["output"]
    x = x.detach().clone().copy_(x.flip(-1))
    is_module = isinstance(function, torch.nn.Module)
    function = copy.deepcopy(function) if is_module else function
    run = network.forward({network.input_names[0]: x})
    sources = {network.input_names[0]: x.requires_grad_(gradients and x.is_floating_point())}
    sources |= dict(function.named_parameters()) if is_module else {}
    expected = function(x.clone())
    assert_same(run["output"], expected)
    if x.requires_grad:
        seed = numbers(*expected.shape, dtype=expected.dtype)
        found = run.vjp("output", seed)
        expected.backward(seed)
        for name, source in sources.items():
            assert_same(found[name], torch.zeros_like(source) if source.grad is None else source.grad)
    return network
