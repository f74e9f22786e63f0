"""Composites of f32 where f64 steps would misround, against mpmath."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from test_composites import evaluated

import halfulp as hu


def nearest_f32(x):
    """Rounded once, by way of a double that is rounded to odd."""
    double = np.float64(float(x))
    if double != x and double.view("i8") % 2 == 0:
        double = np.nextafter(double, math.inf if x > float(double) else -math.inf)
    return np.float32(double)


def assert_is_rounded_once(got, right):
    expected = np.array([nearest_f32(x) for x in right], "f4")
    assert got.ravel().view("u4").tolist() == expected.view("u4").tolist()


@pytest.mark.parametrize("lead", [40, 200, 1e4])
def test_log_softmax_with_a_top_logit_far_ahead(lead):
    x = np.random.default_rng(0).standard_normal((4, 100)).astype("f4")
    x[:, 7] += np.float32(lead)
    right = []
    # The logarithm is about exp(-lead), and decides which way a tie of x - top falls.
    with mpmath.workprec(int(1.5 * lead) + 200):
        for row in x.tolist():
            shifted = [mpmath.mpf(each) - row[7] for each in row]
            with mpmath.workprec(200):
                logarithm = mpmath.log1p(sum(mpmath.exp(each) for each in shifted if each != 0))
            right += [each - logarithm for each in shifted]
        assert_is_rounded_once(evaluated(hu.log_softmax, x)[0], right)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("function", [hu.softmax, hu.safe_softmax])
def test_a_softmax_under_a_cotangent_of_ones_has_no_gradient(function, dtype):
    x = np.random.default_rng(1).standard_normal((8, 50)).astype(dtype)
    gradient = evaluated(function, x)[1]
    assert gradient.tobytes() == np.zeros_like(x).tobytes()


@pytest.mark.parametrize("lead", [0, 40])
def test_the_gradient_of_a_softmax(lead):
    x, g = np.random.default_rng(2).standard_normal((2, 30)).astype("f4")
    x[3] += np.float32(lead)
    with mpmath.workprec(300):
        powers = [mpmath.exp(each) for each in x.tolist()]
        y = [each / sum(powers) for each in powers]
        mean = mpmath.fdot(y, g.tolist())
        right = [weight * (each - mean) for weight, each in zip(y, g.tolist(), strict=True)]
        assert_is_rounded_once(evaluated(hu.softmax, x, seed=g)[1], right)


# Each is a matrix of thirds or sixths, so many of its sums are exact ties.
MEANS = {
    "avg_pool": (
        lambda x: hu.avg_pool(x, 3, stride=1, padding=1),
        [[3, 3, 0, 0], [2, 2, 2, 0], [0, 2, 2, 2], [0, 0, 3, 3]],
    ),
    "resize_linear": (
        lambda x: hu.resize_linear(x, [10], coordinates="align_corners"),
        [[max(0, 6 - abs(2 * i - 6 * j)) for j in range(4)] for i in range(10)],
    ),
}


@pytest.mark.parametrize("name", MEANS)
def test_weighted_means_and_their_gradients_round_ties_to_even(name):
    function, sixths = MEANS[name]
    matrix = np.array(sixths, object) * Fraction(1, 6)
    generator = np.random.default_rng(3)
    x, g = (generator.uniform(1, 2, (1, 60, extent)).astype("f4") for extent in matrix.T.shape)
    y, gradient = evaluated(function, x, seed=g)
    fractions = np.vectorize(lambda each: Fraction(float(each)), [object])
    assert_is_rounded_once(y, (fractions(x) @ matrix.T).ravel())
    assert_is_rounded_once(gradient, (fractions(g) @ matrix).ravel())


# A constant that a recipe held as a double would show in the last bits of f64.
@pytest.mark.parametrize(
    ("function", "right"),
    [
        (hu.erfcx, lambda x: mpmath.exp(x * x) * mpmath.erfc(x)),
        (hu.log_ndtr, lambda x: mpmath.log1p(-mpmath.ncdf(-x))),
        (hu.i0e, lambda x: mpmath.besseli(0, x) * mpmath.exp(-x)),
        (lambda x: hu.ndtri(x / 64), lambda x: mpmath.sqrt(2) * mpmath.erfinv(x / 32 - 1)),
        (lambda x: hu.lp_norm(hu.stack([x, x, x / 2]), axes=0, p=3), lambda x: x * mpmath.cbrt(2.125)),
    ],
)
def test_a_recipes_constants_are_real_numbers(function, right):
    x = np.linspace(0.3, 36, 25)
    tape = hu.Tape()
    y = function(tape.parameter("x", x))
    got = tape.seal().run(numerics="ideal")[y]
    with mpmath.workprec(200):
        assert got.tolist() == [float(right(mpmath.mpf(each))) for each in x.tolist()]


def with_tiers(function, *arrays, **options):
    """The value and the gradients of its sum, and how many elements each tier settled."""
    tape, tiers = hu.Tape(), hu.TierCounts()
    leaves = [tape.parameter(f"x{i}", array) for i, array in enumerate(arrays)]
    y = function(*leaves)
    gradients = tape.differentiate(hu.sum(y), leaves)
    wanted = [y, *(gradients[leaf] for leaf in leaves)]
    run = tape.seal().plan(wanted).run({}, tiers=tiers, **options)
    return [np.asarray(run[each]) for each in wanted], tiers


@pytest.mark.parametrize("norm", [hu.batch_norm, lambda x, w: hu.group_norm(x, 3, w)])
def test_the_weight_of_a_norm_by_channel_has_no_gradient_under_a_uniform_cotangent(norm):
    x = np.random.default_rng(4).standard_normal((4, 3, 5, 5)).astype("f4")
    (_, *gradients), tiers = with_tiers(norm, x, np.float32([1, 2, -3]))
    assert not any(gradient.any() for gradient in gradients)
    assert tiers.last == 0


def test_rows_of_padding_need_no_last_tier():
    a, b = np.random.default_rng(5).standard_normal((2, 16, 16)).astype("f4")
    a[8:] = 0
    (y, *_), tiers = with_tiers(lambda a, b: hu.scaled_matmul_add(a, b, alpha=0.3), a, b)
    assert not y[8:].any()
    assert tiers.last == 0


def test_a_saturating_cast_leaves_the_range_of_its_operand():
    logarithm = hu.Recipe("logarithm", lambda x: hu.log(hu.cast(x, "f64", saturate=True) * 2))
    right = [mpmath.log(2 * mpmath.mpf(np.finfo("f8").max)), mpmath.log(2)]
    assert_is_rounded_once(evaluated(logarithm, np.float32([math.inf, 1]))[0], right)


def test_a_loss_that_underflows_needs_no_last_tier():
    logits = np.random.default_rng(6).standard_normal((8, 50)).astype("f4") + 800 * np.eye(8, 50, dtype="f4")
    (loss, _), tiers = with_tiers(lambda x: hu.cross_entropy(x, np.arange(8)), logits)
    assert loss.tobytes() == np.float32(0).tobytes()
    assert tiers.last == 0
