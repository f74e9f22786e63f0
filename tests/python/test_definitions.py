"""Calls that record several nodes, or take many options, against PyTorch's own functions in f64."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import halfulp as hu


def agree(ours, theirs, *shapes):
    """The values, and the gradients under a random cotangent."""
    generator = torch.Generator().manual_seed(0)
    tensors = [torch.randn(shape, dtype=torch.float64, generator=generator) for shape in shapes]
    tape = hu.Tape()
    leaves = [tape.parameter(f"x{i}", tensor) for i, tensor in enumerate(tensors)]
    y = ours(*leaves)
    run = tape.seal().run()
    expected = theirs(*(tensor.requires_grad_() for tensor in tensors))
    assert run[y].shape == expected.shape
    np.testing.assert_allclose(run[y], expected.detach(), 1e-11, 1e-12)
    seed = torch.randn(expected.shape, dtype=torch.float64, generator=generator)
    gradients = run.vjp(y, seed)
    for leaf, gradient in zip(leaves, torch.autograd.grad(expected, tensors, seed), strict=True):
        np.testing.assert_allclose(gradients[leaf], gradient, 1e-11, 1e-12)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("ij,kl->", [(2, 3), (4, 2)]),
        ("bA,ba", [(2, 3), (2, 4)]),
        ("...ij,...jk->...ik", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...,i->...", [(2, 3, 4), (2,)]),
        ("ab, bc, ca -> b", [(2, 3), (3, 4), (4, 2)]),
        (",i->i", [(), (3,)]),
    ],
)
def test_einsum(equation, shapes):
    agree(lambda *x: hu.einsum(equation, *x), lambda *x: torch.einsum(equation, *x), *shapes)


@pytest.mark.parametrize(
    "shapes",
    [
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 4, 3), (3,)),
        ((2, 1, 4, 3), (5, 3, 2)),
        ((4, 3), (1, 1, 3, 2)),
        ((2, 0), (0, 3)),
    ],
)
def test_matmul_broadcasts(shapes):
    agree(hu.matmul, torch.matmul, *shapes)


def test_transposed_convolution_with_output_padding():
    for stride, padding, dilation, extra in itertools.product((1, 3), (0, 2), (1, 3), (0, 2)):
        if extra < max(stride, dilation):
            options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": 2}
            agree(
                lambda *x, options=options, after=padding - extra: hu.conv_transpose(
                    *x, **options, pad_after=after
                ),
                lambda *x, options=options, extra=extra: F.conv_transpose2d(
                    *x, **options, output_padding=extra
                ),
                (2, 4, 4, 5),
                (4, 3, 3, 2),
                (6,),
            )


@pytest.mark.parametrize("ceil", [False, True])
@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 2, 1), (2, 3, 1), (3, 3, 0), (2, 2, 1)])
def test_pooling(size, stride, padding, ceil):
    window, shape = (size, stride, padding), (1, 2, 5, 7)
    agree(
        lambda x: hu.max_pool(x, *window, ceil=ceil),
        lambda x: F.max_pool2d(x, *window, ceil_mode=ceil),
        shape,
    )
    for counts in (False, True):
        agree(
            lambda x, counts=counts: hu.avg_pool(x, *window, ceil=ceil, count_padding=counts),
            lambda x, counts=counts: F.avg_pool2d(x, *window, ceil, counts),
            shape,
        )


def rotated(x, offset, theta=10000.0, interleaved=False):
    """RoPE as a complex product."""
    half = x.shape[-1] // 2
    positions = torch.arange(x.shape[-2], dtype=torch.float64)[:, None] + offset
    turn = torch.exp(1j * positions * theta ** (-torch.arange(half, dtype=torch.float64) / half))
    if interleaved:
        return torch.view_as_real(torch.complex(x[..., ::2], x[..., 1::2]) * turn).flatten(-2)
    z = torch.complex(x[..., :half], x[..., half:]) * turn
    return torch.cat([z.real, z.imag], -1)


def attended(q, k, v, mask=None):
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


HEADS = [(2, 6, 3, 4), (2, 2, 5, 4), (2, 2, 5, 3)]
LAG = torch.arange(3)[:, None] - torch.arange(5)
LABELS = torch.tensor([[0, 2, 1, 1], [2, 2, 0, 1]])
ROWS = torch.tensor([[2, 0], [2, 1]])

PAIRS = {
    "grouped cross attention": (hu.attention, attended, *HEADS),
    "sliding window": (
        lambda *x: hu.attention(*x, window=2),
        lambda *x: attended(*x, (LAG >= 0) & (LAG < 2)),
        *HEADS,
    ),
    "additive mask": (lambda q, k, v, m: hu.attention(q, k, v, mask=m), attended, *HEADS, (6, 3, 5)),
    "rope in causal attention": (
        lambda *x: hu.attention(*x, causal=True, rope_theta=50, rope_offset=7),
        lambda q, k, v: attended(rotated(q, 7, 50), rotated(k, 7, 50), v, LAG >= 0),
        *HEADS,
    ),
    "interleaved rope": (
        lambda x: hu.rope(x, 3, interleaved=True),
        lambda x: rotated(x, 3, interleaved=True),
        (2, 3, 6),
    ),
    "cached attention": (lambda *x: hu.cached_attention(*x, 1), lambda *x: attended(*x, LAG >= -1), *HEADS),
    "cache write": (
        lambda c, r: hu.cache_write(c, r, 2),
        lambda c, r: c.slice_scatter(r, 1, 2, 4),
        (2, 5, 3),
        (2, 2, 3),
    ),
    "swiglu": (hu.swiglu, lambda x: F.silu(x[:, :3]) * x[:, 3:], (2, 6)),
    "group norm, silu": (
        lambda x, w, b: hu.group_norm_silu(x, 2, w, b),
        lambda x, w, b: F.silu(F.group_norm(x, 2, w, b)),
        (2, 4, 3),
        (4,),
        (4,),
    ),
    "bias alone": (
        lambda x, b: hu.layer_norm(x, None, b),
        lambda x, b: F.layer_norm(x, (3,), None, b),
        (2, 3),
        (3,),
    ),
    "rms norm, matmul": (
        hu.rms_norm_matmul,
        lambda x, w, m: F.rms_norm(x, (3,), w, 1e-6) @ m,
        (2, 3),
        (3,),
        (3, 4),
    ),
    "weighted cross entropy": (
        lambda x: hu.cross_entropy(x, LABELS, ignore_index=0, weight=x.constant([1, 2, 5])),
        lambda x: F.cross_entropy(x, LABELS, x.new_tensor([1, 2, 5]), ignore_index=0),
        (2, 3, 4),
    ),
    "dense labels": (hu.cross_entropy, F.cross_entropy, (2, 3, 4), (2, 3, 4)),
    "dot": (lambda a, b: hu.dot(a, b, (0, 2)), lambda a, b: (a * b).sum((0, 2)), (2, 3, 4), (3, 1)),
    "top k": (lambda x: hu.top_k(x, 2, 0)[0], lambda x: x.topk(2, 0).values, (4, 3)),
    "tile": (lambda x: hu.tile(x, (2, 1, 3)), lambda x: x.repeat(2, 1, 3), (2, 3, 2)),
    "triangles": (lambda x: hu.tril(x, -1) - hu.triu(x, 2), lambda x: x.tril(-1) - x.triu(2), (2, 3, 5)),
    "cropping pad": (
        lambda x: hu.pad(x, (-1, 2), (1, -1), 7.0),
        lambda x: F.pad(x, (2, -1, -1, 1), value=7),
        (3, 4),
    ),
    "reflection": (
        lambda x: hu.pad(x, (0, 3), (0, 2), "reflect"),
        lambda x: F.pad(x, (3, 2), "reflect"),
        (2, 4),
    ),
    "short scatter": (
        lambda x, u: hu.scatter_add(x, ROWS, u, 0),
        lambda x, u: x.scatter_add(0, ROWS, u),
        (3, 4),
        (2, 2),
    ),
    "short gather": (lambda x: hu.gather_elements(x, ROWS, 1), lambda x: x.gather(1, ROWS), (3, 4)),
    "unfold": (lambda x: hu.unfold(x, (3,), (2,)), lambda x: x.unfold(-1, 3, 2), (2, 8)),
    "upsampling": (
        lambda x: hu.upsample_nearest(x, (5, 4)),
        lambda x: F.interpolate(x, (5, 4)),
        (1, 2, 3, 2),
    ),
    "many parts": (
        lambda x: hu.stack([x * i for i in range(300)], 1),
        lambda x: x[:, None] * torch.arange(300),
        (2,),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_call_means_what_pytorchs_does(name):
    agree(*PAIRS[name])


def test_cached_attention_ignores_unwritten_rows_and_refuses_a_position_outside():
    def run_at(position):
        tape = hu.Tape()
        cache = tape.constant(np.float32([[1, 2], [np.nan, np.inf]]))
        y = hu.cached_attention(cache[:1], cache, cache, position)
        return tape.seal().run()[y]

    assert run_at(0).tolist() == [[1, 2]]
    for position in (-1, 2):
        with pytest.raises(ValueError, match="range"):
            run_at(position)
