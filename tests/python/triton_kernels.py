"""Kernels in Triton, each with faults that can be switched on. conftest.py selects Triton's interpreter."""

import torch
import triton
import triton.language as tl


@triton.jit
def _matmul(a, b, c, m, n, k, a_row, a_column, b_row, b_column, FAULT: tl.constexpr, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    end = k
    if FAULT == "whole tiles only":
        end = k // TILE * TILE
    if FAULT == "last term lost":
        end = k - 1
    start = 0
    while start < end:
        inner = start + tl.arange(0, TILE)
        across, down = inner[None, :], inner[:, None]
        left = tl.load(a + rows * a_row + across * a_column, (rows < m) & (across < end), 0)
        right = tl.load(b + down * b_row + columns * b_column, (down < end) & (columns < n), 0)
        total += tl.dot(left, right)
        start += TILE
    tl.store(c + rows * n + columns, total.to(c.dtype.element_ty), (rows < m) & (columns < n))


def matmul(fault=""):
    def kernel(a, b):
        (m, k), n = a.shape, b.shape[1]
        strides = (k, 1, n, 1) if fault == "strides ignored" else (*a.stride(), *b.stride())
        c = a.new_empty(m, n)
        _matmul[triton.cdiv(m, 32), triton.cdiv(n, 32)](a, b, c, m, n, k, *strides, fault, 32)
        return c

    return kernel


@triton.jit
def _rms_norm(x, w, y, scales, m, n, eps, FAULT: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, WIDTH)[None, :]
    inside = (rows < m) & (columns < n)
    values = tl.load(x + rows * n + columns, inside, 0).to(tl.float32)
    count = WIDTH if FAULT == "mean over the tile" else n
    scale = tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / count + eps)
    gains = tl.load(w + columns, columns < n, 0).to(tl.float32)
    tl.store(scales + rows, scale, rows < m)
    tl.store(y + rows * n + columns, (values * scale * gains).to(y.dtype.element_ty), inside)


@triton.jit
def _rms_norm_backward(
    g, x, w, scales, dx, dw, m, n, FAULT: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr
):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, WIDTH)[None, :]
    inside = (rows < m) & (columns < n)
    scale = tl.load(scales + rows, rows < m, 0)
    unit = tl.load(x + rows * n + columns, inside, 0).to(tl.float32) * scale
    cotangent = tl.load(g + rows * n + columns, inside, 0).to(tl.float32)
    weighted = cotangent * tl.load(w + columns, columns < n, 0).to(tl.float32)
    if FAULT != "no projection":
        weighted -= unit * tl.sum(weighted * unit, 1, keep_dims=True) / n
    tl.store(dx + rows * n + columns, (weighted * scale).to(dx.dtype.element_ty), inside)
    tl.atomic_add(dw + columns, tl.sum(cotangent * unit, 0, keep_dims=True), columns < n)


def rms_norm(fault=""):
    class RmsNorm(torch.autograd.Function):
        @staticmethod
        def forward(context, x, w):
            x, w, (m, n) = x.contiguous(), w.contiguous(), x.shape
            y, scales = torch.empty_like(x), torch.empty(m)
            _rms_norm[(triton.cdiv(m, 8),)](x, w, y, scales, m, n, 1e-5, fault, 8, triton.next_power_of_2(n))
            context.save_for_backward(x, w, scales)
            return y

        @staticmethod
        def backward(context, g):
            x, w, scales = context.saved_tensors
            (m, n), g = x.shape, g if fault == "cotangent's strides ignored" else g.contiguous()
            dx, dw = g if fault == "cotangent overwritten" else torch.empty_like(x), torch.zeros(n)
            launch = _rms_norm_backward[(triton.cdiv(m, 8),)]
            launch(g, x, w, scales, dx, dw, m, n, fault, 8, triton.next_power_of_2(n))
            return dx, dw.to(w.dtype)

    return RmsNorm


@triton.jit
def _flash(q, k, v, out, n, scale, FAULT: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * n * WIDTH + tl.arange(0, WIDTH)[None, :]
    queries = tl.load(q + rows * WIDTH + columns, rows < n, 0)
    top = tl.full((TILE, 1), -float("inf"), tl.float32)
    total, mixed = tl.zeros((TILE, 1), tl.float32), tl.zeros((TILE, WIDTH), tl.float32)
    start = 0
    while start <= tl.program_id(0) * TILE:
        keys = start + tl.arange(0, TILE)
        places, exists = keys[:, None] * WIDTH + columns, keys[:, None] < n
        scores = tl.dot(queries, tl.trans(tl.load(k + places, exists, 0))) * scale
        is_seen = keys[None, :] <= rows + (1 if FAULT == "sees the next key" else 0)
        scores += tl.where(is_seen, 0, -15.0 if FAULT == "finite mask" else -float("inf"))
        higher = tl.maximum(top, tl.max(scores, 1, keep_dims=True))
        weights, shrink = tl.exp(scores - higher), tl.exp(top - higher)
        values = tl.load(v + places) if FAULT == "values unmasked" else tl.load(v + places, exists, 0)
        total, top = total * shrink + tl.sum(weights, 1, keep_dims=True), higher
        if FAULT != "not rescaled":
            mixed *= shrink
        mixed += tl.dot(weights.to(values.dtype), values)
        start += TILE
    tl.store(out + rows * WIDTH + columns, (mixed / total).to(out.dtype.element_ty), rows < n)


def flash_attention(fault=""):
    """Causal."""

    def kernel(q, k, v):
        heads, n, width = q.shape
        assert q.shape == k.shape == v.shape and width in (16, 32, 64), "a head has 16, 32 or 64 channels"
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        out = torch.empty_like(q)
        _flash[triton.cdiv(n, 16), heads](q, k, v, out, n, width**-0.5, fault, width, 16)
        return out

    return kernel
