"""A finding says whether a narrow kernel is this function, how precise it is, and where it errs."""

import json

import pytest
import torch
from torch.nn.functional import rms_norm, scaled_dot_product_attention

import halfulp as h

Q, K, V = (2 * torch.randn(3, 1, 4, 96, 32, generator=torch.Generator().manual_seed(0))).bfloat16()


def attend(q, k, v, scale=1.0):
    return scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale / 32**0.5)


@pytest.fixture(scope="module")
def judged():
    model = h.from_torch(attend, (Q, K, V))
    return lambda y, **options: h.check(model, (Q, K, V), {"output": y}, **options)


def eager(q, k, v):
    hidden = torch.ones(96, 96, dtype=torch.bool).triu(1)
    return (q @ k.mT / 32**0.5).masked_fill(hidden, -torch.inf).softmax(-1) @ v


def test_honest_kernels_are_placed_between_fused_and_eager(judged):
    fused, stepwise = (judged(y)["output"] for y in (attend(Q, K, V), eager(Q, K, V)))
    assert (fused.same_function, fused.precision, stepwise.precision) == (True, "fused", "eager")
    assert fused.fused_error <= 1.05 * fused.local_error < stepwise.local_error < 1.5 * stepwise.eager_error
    strict = judged(eager(Q, K, V), precision="fused")["output"]
    assert (strict.verdict, strict.same_function) == ("imprecise", True)


def test_a_scale_that_is_smaller_than_eager_noise_is_found_and_measured(judged):
    finding = judged(attend(Q, K, V, 1.01))["output"]
    assert finding.local_error < finding.eager_error
    assert (finding.verdict, finding.same_function, finding.where) == ("wrong", False, "everywhere")
    assert finding.explanations[0].figure == pytest.approx(1.01, abs=5e-4)
    assert finding.budget_used > 1


def test_a_rounded_scale_is_no_fault(judged):
    rounded = float(torch.tensor(32**-0.5).bfloat16()) * 32**0.5
    assert judged(attend(Q, K, V, rounded))


def test_a_tile_that_stands_out_is_located_and_given_no_cause(judged):
    y = attend(Q, K, V)
    y[0, 2, 40:72, 16:] *= 1.03
    report = judged(y)
    (finding,) = json.loads(report.json())["tensors"]
    assert finding["where"] == "position 2 of axis 1; rows 40 to 71; columns 16 to 31"
    assert finding["explanations"] == [] and "no known cause" in report.text()
    cells = torch.tensor(finding["map"]["cells"])
    row, column = divmod(int(cells.argmax()), cells.shape[1])
    assert 2 * 96 + 34 < row * finding["map"]["rows_per_cell"] < 2 * 96 + 72 and column >= 16
    assert "Where the error lies" in report.html()


def test_an_error_of_a_fifth_is_not_called_imprecise(judged):
    y = attend(Q, K, V)
    noise = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    assert judged((y * (1 + noise / 5)).bfloat16()).verdict == "wrong"


def test_a_row_of_small_values_is_held_to_its_own_size():
    q, k, v = Q, K, V * torch.tensor([1, 1, 1e-3, 1]).view(4, 1, 1).bfloat16()
    y = attend(q, k, v)
    y[0, 2, 50] *= 1.2
    finding = h.check(attend, (q, k, v), {"output": y})["output"]
    assert finding.verdict == "wrong" and "row 50" in finding.where


def test_a_quantiser_that_truncates_is_no_run_of_near_ties():
    x = torch.randn(32, 128, generator=torch.Generator().manual_seed(0)).bfloat16()

    def quantised(x, whole=torch.round):
        return whole(30 * rms_norm(x.float(), (128,))).clamp(-128, 127).to(torch.int8)

    for given in (x, x.float()):
        assert h.check(quantised, (given,), {"output": quantised(given, lambda a: (a + 0.5).floor())})
        assert h.check(quantised, (given,), {"output": quantised(given, torch.trunc)}).verdict == "wrong"
