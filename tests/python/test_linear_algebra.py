"""The built-in factorisations and solvers, against mpmath."""

import mpmath
import numpy as np
import pytest

import halfulp as hu

A = np.float32([[0.5, -2, 3, 1], [4, 0.25, -1, 2], [-3, 1.5, 2, -5], [1, 7, 0.75, 3]])
B = np.float32([[1, -2], [0.5, 3], [-4, 1], [2, 2]])
POSITIVE = A @ A.T


def factors(a):
    """Doolittle's, with no exchange of rows."""
    lower, upper = mpmath.eye(4), a.copy()
    for k in range(4):
        for row in range(k + 1, 4):
            lower[row, k] = upper[row, k] / upper[k, k]
            upper[row, :] -= lower[row, k] * upper[k, :]
    return mpmath.matrix([[(lower if j < i else upper)[i, j] for j in range(4)] for i in range(4)])


def part(a, keeps):
    return mpmath.matrix([[a[i, j] if keeps(i, j) else 0 for j in range(4)] for i in range(4)])


def mirrored(a):
    return part(a, lambda i, j: j <= i) + part(a, lambda i, j: j < i).T


CASES = {
    "solve": (hu.solve, lambda a, b: a**-1 * b, A, B),
    "lower": (hu.solve_triangular, lambda a, b: part(a, lambda i, j: j <= i) ** -1 * b, A, B),
    "unit_upper": (
        lambda a, b: hu.solve_triangular(a, b, upper=True, unit_diagonal=True),
        lambda a, b: (part(a, lambda i, j: j > i) + mpmath.eye(4)) ** -1 * b,
        A,
        B,
    ),
    "lu": (lambda a: hu.lu(a, pivot=False), factors, A),
    "cholesky": (hu.cholesky, lambda a: mpmath.cholesky(mirrored(a)), POSITIVE),
    "det": (hu.det, lambda a: mpmath.matrix([mpmath.det(a)]), A),
    "log_abs_det": (hu.log_abs_det, lambda a: mpmath.matrix([mpmath.log(abs(mpmath.det(a)))]), A),
}


def run_of(function, *arrays):
    tape = hu.Tape()
    tape.output(function(*(tape.parameter(f"x{i}", each) for i, each in enumerate(arrays))), "y")
    return tape.seal().run()


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_rounded_once(name):
    function, definition, *arrays = CASES[name]
    run = run_of(function, *arrays)
    gradients = run.vjp("y", np.ones_like(run["y"]))
    with mpmath.workdps(60):
        given, step = [mpmath.matrix(each.tolist()) for each in arrays], mpmath.mpf(10) ** -25
        right = definition(*given)
        assert run["y"].ravel().tolist() == np.float32(list(map(float, right))).tolist()
        for at, array in enumerate(arrays):
            slopes = np.zeros(array.shape)
            for place in np.ndindex(array.shape):
                moved = [each.copy() for each in given]
                moved[at][place] += step
                slopes[place] = sum(definition(*moved) - right) / step
            np.testing.assert_allclose(gradients[f"x{at}"], slopes, 2**-24, 1e-14)


def test_the_pivots_put_the_rows_in_the_order_of_the_factors():
    order = run_of(lambda a: hu.pivot_order(hu.lu_pivots(a), 4), A)["y"]
    lu = run_of(hu.lu, A.astype("f8"))["y"]
    assert order[0] == 1 and abs(np.tril(lu, -1)).max() <= 1
    np.testing.assert_allclose((np.tril(lu, -1) + np.eye(4)) @ np.triu(lu), A[order], 0, 1e-14)


def test_the_sign_and_logarithm_of_a_determinant_that_is_out_of_range():
    a = np.diag([1e200, -1e200, 1e200])[[1, 0, 2]]
    assert run_of(hu.det_sign, a)["y"] == 1
    np.testing.assert_allclose(run_of(hu.log_abs_det, a)["y"], 600 * np.log(10), 1e-15)


def test_a_determinant_has_second_derivatives_where_two_rows_vanish():
    tape = hu.Tape()
    a = tape.parameter("a", np.diag([0.0, 5, 0]))
    (cofactors,) = tape.vjp(hu.det(a), a.constant(1), [a])
    corner = cofactors[0, 2]
    assert tape.seal().run().vjp(corner, np.float64(1))[a].tolist() == [[0, 0, 0], [0, 0, 0], [-5, 0, 0]]


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("det", [(2, 3)]),
        ("cholesky", [(2,)]),
        ("lu", [()]),
        ("solve", [(2, 2), (2,)]),
        ("solve", [(2, 2), (3, 1)]),
    ],
)
def test_shapes_that_do_not_fit_are_refused(name, shapes):
    tape = hu.Tape()
    with pytest.raises(hu.ShapeError, match=f"{name}.*expected"):
        hu.apply(name, *(tape.input(f"x{i}", shape) for i, shape in enumerate(shapes)))
