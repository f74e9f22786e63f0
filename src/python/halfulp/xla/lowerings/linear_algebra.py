"""The linear algebra that XLA has as operations."""

from ... import ops
from ...value import Value


def triangular_solve(
    a: Value, b: Value, left_side: bool, lower: bool, transpose_a: bool, unit_diagonal: bool
) -> Value:
    """The x of a x = b, or on the right side of x a = b."""
    # x a = b is a^T x^T = b^T.
    if transpose_a == left_side:
        a, lower = a.mT, not lower
    x = ops.solve_triangular(a, b if left_side else b.mT, not lower, unit_diagonal)
    return x if left_side else x.mT


def cholesky(a: Value, lower: bool = True) -> Value:
    """It reads one triangle, and leaves zeros in the other."""
    return ops.cholesky(a) if lower else ops.cholesky(a.mT).mT
