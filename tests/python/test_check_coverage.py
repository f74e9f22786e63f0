"""A pass means that what was asked for was compared."""

import json
from fractions import Fraction

import numpy as np
import pytest

import halfulp as h

X = np.float32([1, -2])
W = np.float32([3, 0.5])
RIGHT = {"hidden": X * W, "y": np.float32(10), "grad/x": 2 * X * W * W, "grad/w": 2 * X * X * W}


def judged(*names, grad=None, x=X, **others):
    tape = h.Tape()
    given = tape.input("x", (2,))
    tape.name(h.reshape(given, (2, 1)), "column")
    tape.name(tape.constant(W) * 2, "doubled")
    hidden = tape.name(given * tape.parameter("w", W), "hidden")
    tape.output(h.sum(hidden * hidden), "y")
    return h.check(tape.seal(), {"x": x}, {name: RIGHT[name] for name in names} | others, grad=grad)


def of_one_input(function, x, y, **options):
    tape = h.Tape()
    tape.output(function(tape.input("x", x.shape, x.dtype)), "y")
    return h.check(tape.seal(), {"x": x}, y if isinstance(y, dict) else {"y": y}, **options)


def is_inconclusive(report, *words):
    return report.verdict == "inconclusive" and all(word in report.text() for word in words)


def test_rightly_named_tensors_pass_however_few():
    assert judged("hidden")
    assert judged("y", extra=X)
    assert judged("grad/w", grad="y")
    assert judged("y", "grad/x", "grad/w", grad="y", extra=X)


def test_a_missing_output_beside_an_unknown_name_is_no_pass():
    assert is_inconclusive(judged("hidden", output=0 * X), '"y"', '"output"')


def test_a_missing_gradient_beside_an_unknown_one_is_no_pass():
    for name in ["grad/weight", "w.grad"]:
        assert is_inconclusive(judged("y", "grad/x", grad="y", **{name: 0 * X}), '"grad/w"', name)


def test_gradients_that_were_asked_for_must_be_compared():
    for others in [{}, {"x.grad": 0 * X}, {"grad/y": np.float32(1)}]:
        assert is_inconclusive(judged("y", grad="y", **others), "No gradient", "grad/<name>")


def test_gradients_that_were_supplied_must_be_compared():
    for name in ["grad/x", "x.grad", "x_grad"]:
        assert is_inconclusive(judged("y", **{name: 0 * X}), name, "--grad")


def test_echoes_and_constants_are_no_comparison():
    for dump in [{}, {"x": X, "w": W}, {"column": X[:, None]}, {"doubled": 2 * W}]:
        assert is_inconclusive(judged(**dump), "Nothing that the model computes")


def test_a_fault_stands_whatever_is_missing():
    assert judged(hidden=0 * X, output=X).verdict == "wrong"


def test_nan_and_infinity_alone_are_no_comparison():
    nans, infinities = np.full(4, np.nan, "f4"), np.full(4, np.inf, "f4")
    assert is_inconclusive(of_one_input(h.exp, nans, nans), "NaN")
    assert is_inconclusive(of_one_input(h.exp, infinities, infinities), "No finite number")
    assert of_one_input(h.exp, np.float32([np.nan, np.inf, 0]), np.float32([np.nan, np.inf, 1]))


def test_finite_intermediates_do_not_vouch_for_an_output_of_nan():
    x = np.float32([1, np.nan])
    assert judged(x=x, hidden=x * W)
    assert is_inconclusive(judged(x=x, hidden=x * W, y=np.float32(np.nan)), "NaN")


def test_a_finite_output_does_not_vouch_for_gradients_that_are_not():
    zeros = np.zeros(1, "f4")
    report = of_one_input(h.sqrt, zeros, {"y": zeros, "grad/x": zeros + np.inf}, grad="y")
    assert is_inconclusive(report, "in the gradients")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "total", [lambda x: h.sum(x, 1), lambda x: h.sum(h.sum(h.reshape(x, (4, 8, 125)), 2), 1)]
)
def test_only_a_true_zero_passes_below_its_rounding_error(total, dtype):
    x = np.random.default_rng(0).standard_normal((4, 1000)).astype(dtype) * 1e6
    x[:, 500:999], x[:, 499] = -x[:, :499], 0
    noise = np.full(4, -3e7 * np.finfo(dtype).eps, dtype)
    for rest in [1e-9, 1e-12, 1e-20, 1e-36, 0]:
        x[:, 999] = rest
        assert sum(map(Fraction, x[0].tolist())) == Fraction(float(x[0, 999]))
        verdict = of_one_input(total, x, noise).verdict
        assert verdict == ("inconclusive" if rest else "ok"), rest


def test_the_region_of_the_first_fault_is_counted_in_full():
    tape = h.Tape()
    x = tape.input("x", (1,))
    for _ in range(1000):
        x = -x
    tape.output(x, "y")
    report = h.check(tape.seal(), {"x": X[:1]}, {"y": X[1:]})
    assert json.loads(report.json())["tensors"][0]["region_size"] == 1000
