"""Writes in place, aliases and autograd's modes in `from_torch`, against eager PyTorch."""

import io

import pytest
import torch
import torch.nn.functional as F
from like_torch import assert_like_torch, assert_same, numbers
from torch import nn

import halfulp as hu

# Each is the body of a function of x, which is f64[4, 4]. It starts with y = x * 2, and gives y * x.
WITH_GRADIENTS = {
    "clone under no_grad": "with torch.no_grad(): y = x.clone()",
    "view under no_grad": "with torch.no_grad(): y = y.view(4, 4)",
    "contiguous under no_grad is the tensor itself": "with torch.no_grad(): y = y.contiguous().to(y.dtype)",
    "write under no_grad": "with torch.no_grad(): y[0] = 0",
    "product under no_grad": "with torch.no_grad(): y.mul_(x)",
    "copy under no_grad": "y = torch.zeros_like(x)\nwith torch.no_grad(): y.copy_(x)",
    "older view, write under no_grad": "z = y.t()\nwith torch.no_grad(): y[1].zero_()\ny = z + y",
    "inference_mode": "with torch.inference_mode(): z = x.exp()\ny = y + z",
    "write under inference_mode": "with torch.inference_mode(): y[:, 1] += 3",
    "enable_grad in no_grad": "with torch.no_grad():\n z = x.sin()\n with torch.enable_grad(): y = y * z",
    "enable_grad in inference": "with torch.inference_mode(), torch.enable_grad(): z = x.sin()\ny = y + z",
    "inference_mode(False)": "with torch.inference_mode(), torch.inference_mode(False): y = y.sin()",
    "set_grad_enabled": "torch.set_grad_enabled(False); z = y + 1; torch.set_grad_enabled(True); y = y * z",
    "write through detach": "y.detach()[1:3].mul_(5)",
    "detach sees a later write": "z = y.detach(); y.add_(x); y = y + z",
    "gradient into a detached alias": "z = y.detach(); z.add_(x.sin()); y = y + z",
    "detach_": "z = y[0]; y.detach_(); y = y + z",
    "data": "y = y + y.data",
    "write through data": "y.data.clamp_(-0.5, 0.5)",
    "assignment to data": "y.data = y.data.round()",
    "assignment to data shares memory": "z = x.detach().exp(); y.data = z; z.add_(1)",
    "requires_grad_": "y = y + y.detach().requires_grad_()",
    "t_ of a view": "y.view(2, 8).t_()",
    "t_ with an older view": "z = y.view(2, 8); y.t_(); y = y + z.sum(0)[:4]",
    "t_ and a write": "z = y[1:]; z.t_(); z[0] += 1; y = y + z.sum(1)",
    "transpose_": "z = y[0]; y.transpose_(0, 1); y[0] *= 3; y = y + z",
    "squeeze_ and unsqueeze_": "z = y[1]; z.unsqueeze_(1); z.add_(1); y = y + z; z.squeeze_(); y = y + z",
    "copy_ that broadcasts and converts": "y[1:].copy_(x[0].float())",
    "comparison in place": "z = x.detach().clone().gt_(0); y = y * z",
    "narrow += wide": "z = x.float(); z += y; y = z.double()",
    "expanded view sees a write": "z = y[0].expand(4, 4); y[0, 1] = 7; y = y + z",
    "views of views": "z = y.view(2, 8)[1].view(2, 4).t()[1:, 0]; z.mul_(3); y[2, 2] = 1; y = y + z.sum()",
    "reshape that copies": "y.t().reshape(-1).zero_()",
    "reshape that is a view": "y.reshape(-1)[::3].zero_()",
    "diagonal": "y.diagonal(1).mul_(x.diagonal(-1).detach()); y.fill_diagonal_(2)",
    "whole write through a transpose": "y.t().add_(x)",
    "swap of rows": "z = y[0].clone(); y[0] = y[1]; y[1] = z",
    "recurrence": "for i in range(1, 4): y[:, i] = y[:, i - 1].clone().sin() + x[i]",
    "as_strided": "y = y + y[1:].as_strided((4, 4), (1, 2))",
    "as_strided of a transpose": "y = y.t().as_strided((4, 4), (4, 1))",
    "as_strided before the view": "y = y + y[2].as_strided((4,), (2,), 1)",
    "write through as_strided": "y.as_strided((3,), (5,), 1).mul_(2)",
    "broadcast_tensors": "z = x[0] + 1; a, b = torch.broadcast_tensors(y, z); z.mul_(2); y = a + b",
    "dropout in eval is the tensor itself": "F.dropout(y, 0.5, False).mul_(2)",
    "write to the input": "x[0] += 1; x.t()[1].mul_(2)",
    "write to a constant": "z = torch.tensor([1.0, 2, 3, 4], dtype=x.dtype); z[1:].add_(x[0, 1:]); y = y + z",
    "write of nothing": "y[2:2] = 1",
    "index_put_ and masked_fill_": "y[1:][[0, 2], [1, 1]] = x[0, :2]; y.t()[2].masked_fill_(x[0] > 0, 4)",
}
# PyTorch refuses to differentiate these.
VALUES_ONLY = {
    "fill_ of an expanded view": "y[0].expand(2, 4).fill_(3)",
    "set_": "z = x.exp() + 0; y.set_(z); z.detach().add_(1)",
    "split": "a, b = y.split(2); a.add_(b); b.zero_()",
    "unbind": "for i, row in enumerate(y.unbind(1)): row.mul_(i)",
    "chunk sees a later write": "a, b = y.chunk(2, 1); y.neg_(); y = torch.cat([b, a], 1)",
    "out=": "torch.mul(x[0], x[1], out=y[:, 2])",
    "out= with a keyword": "torch.div(x, 0.3, rounding_mode='floor', out=y); torch.add(y, x, alpha=3, out=y)",
    "out= that is empty": "y = torch.matmul(x, y, out=x.new_empty(0))",
    "out= that is wider": "torch.add(x.half(), y.half(), out=y)",
    "out= of a reduction": "torch.sum(x.half() * 100, 0, out=y[0])",
    "out= of a factory": "torch.arange(4, out=y[1])",
    "two outs": "z = torch.empty(4, dtype=torch.long); torch.max(x, 1, out=(y[0], z)); y = y + z",
    "logical_not_": "y = (x > 0).to(torch.uint8).mul_(3).logical_not_() + 2",
    "integer operators in place": "y = (x * 9).int(); y //= 2; y &= 13; y <<= 1; y.cumsum_(0)",
    "requires_grad_(False)": "x.requires_grad_(False)",
}


def function_of(body):
    scope = {"torch": torch, "F": F}
    lines = "\n".join(["y = x * 2", body, "return y * x"]).replace("\n", "\n ")
    exec(f"def function(x):\n {lines}", scope)
    return scope["function"]


@pytest.mark.parametrize("name", WITH_GRADIENTS | VALUES_ONLY)
def test_aliases_and_modes_follow_pytorch(name):
    body = (WITH_GRADIENTS | VALUES_ONLY)[name]
    assert_like_torch(function_of(body), numbers(4, 4), gradients=name in WITH_GRADIENTS)


def test_as_strided_reads_an_input_by_its_real_strides_and_offset():
    x = numbers(5, 4)[1:].t()

    def function(x):
        return x.as_strided((2, 3), (1, 4), 6) + x.as_strided((3,), (2,))

    assert_same(hu.from_torch(function, x).run(x)["output"], function(x))


@pytest.mark.parametrize(
    ("function", "inputs", "message"),
    [
        (lambda x: x.as_strided((2,), (1,), 0), numbers(4)[1:], "as_strided.*no part of the tensor"),
        (lambda x: (x + 0).unfold(0, 2, 1).add_(1), numbers(4), "add_.*share their memory"),
        (lambda x, y: x.add_(1) + y, (numbers(4),) * 2, "'x' is written.*'y'"),
        (lambda x, y: x.add_(1) + y, numbers(4).unfold(0, 3, 1).unbind(), "'x' is written.*'y'"),
        (lambda x: x.square() + x.data.neg_(), numbers(4), "gradient by 'x'.*through detach"),
        (lambda x: x[1:].add_(x[:-1]), numbers(4), "fails on its example inputs"),
    ],
)
def test_what_depends_on_memory_outside_the_values_is_refused(function, inputs, message):
    with pytest.raises(hu.UnsupportedError, match=message):
        hu.from_torch(function, inputs)


def test_inputs_in_one_storage_may_be_written_if_they_do_not_overlap():
    a, b = numbers(3, 2).unbind(1)
    assert_same(hu.from_torch(lambda x, y: x.add_(1) * y, (a, b)).run((a, b))["output"], (a + 1) * b)


def test_writing_a_tensor_row_by_row_costs_as_much_as_the_rows():
    def function(x):
        y = torch.zeros_like(x)
        for row in range(1, len(x)):
            y[row] = y[row - 1] + x[row]
        return y

    x = numbers(40, 8)
    network = assert_like_torch(function, x)
    assert sum(torch.Size(node.shape).numel() for node in network.nodes) < 20 * x.numel()


class TrainsThenInfers(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.norm = norm

    def forward(self, x):
        y = self.norm(x) + self.norm(x * 3 + 1)
        mean, variance = self.norm.running_mean.clone(), self.norm.running_var.clone()
        return F.batch_norm(y, mean, variance) * self.norm.num_batches_tracked.add(1)


class Averaging(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(numbers(4))
        self.register_buffer("average", numbers(4) + 1)
        self.register_buffer("last", numbers(4))
        self.register_buffer("steps", torch.tensor(2))

    def forward(self, x):
        self.steps += 1
        self.last = self.last + x.detach().sum((0, 1))
        self.weight.data.clamp_(-0.3, 0.3)
        with torch.no_grad():
            self.average.lerp_(x.mean((0, 1)), 0.25)
        return (x - self.average) * self.weight * self.last / int(self.steps)


@pytest.mark.parametrize(
    "module",
    [
        TrainsThenInfers(nn.BatchNorm1d(3)),
        TrainsThenInfers(nn.BatchNorm1d(3, momentum=None)),
        TrainsThenInfers(nn.InstanceNorm1d(3, momentum=0.3, track_running_stats=True)),
        Averaging(),
    ],
    ids=["batch norm", "cumulative batch norm", "instance norm", "average"],
)
def test_a_buffer_is_read_as_the_forward_pass_has_updated_it(module):
    assert_like_torch(module.double(), numbers(2, 3, 4))


class Program(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(4, 4).double()
        self.register_buffer("count", torch.ones(()))

    def forward(self, x, *, scale):
        y = self.inner(x)
        y.view(-1)[::2].mul_(scale)
        self.count.add_(1)
        with torch.no_grad():
            frozen = y.clone()
        return {"y": self.inner(y * frozen) * self.count}


def test_an_exported_program_keeps_its_aliases_modes_and_names_through_a_file():
    module, x, file = Program(), numbers(3, 4).requires_grad_(), io.BytesIO()
    torch.export.save(torch.export.export(module, (x.detach(),), {"scale": 3}), file)
    run = hu.from_torch(torch.export.load(file)).run({"x": x})
    expected = module(x, scale=3)["y"]
    assert_same(run["y"], expected)
    assert_same(run["inner"], module.inner(x))
    assert_same(run["inner@1"], expected / 2)
    assert_same(run.vjp("y", torch.ones_like(expected))["x"], torch.autograd.grad(expected.sum(), x)[0])
