"""The exact accumulator against rationals, in any order and grouping, and the pickles of training."""

import concurrent.futures
import copy
import json
import math
import pickle
import random
import sys
import zlib
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import halfulp as hu

STORED = Path(__file__).parents[1] / "data" / "training-1.pickle"
DTYPES = [hu.f64, hu.f32, hu.f16, hu.bf16, hu.f8e5m2]


def again(thing):
    return pickle.loads(pickle.dumps(thing))


def holding(*terms):
    total = hu.GradientAccumulator({"w": terms[0]})
    for term in terms:
        total.add({"w": term})
    return total


def exact_sum(terms):
    """A fraction, or a float for what no fraction can say."""
    if not all(map(math.isfinite, terms)):
        return sum(term for term in terms if not math.isfinite(term))
    if all(str(term) == "-0.0" for term in terms):
        return -0.0
    return sum(map(Fraction, terms)) or 0.0


def rounded(exact, dtype):
    if isinstance(exact, float):
        return exact
    info, size = ml_dtypes.finfo(dtype), abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= Fraction(2) ** exponent > size
    ulp = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    nearest = round(size / ulp) * ulp
    return (math.inf if nearest > float(info.max) else float(nearest)) * (1 if exact > 0 else -1)


def hard_terms(dtype, count=7, size=300):
    """Any bits; terms that cancel; and zeros, infinities, NaN and the ends of the range."""
    draw, info = np.random.default_rng(1), ml_dtypes.finfo(dtype)
    terms = draw.integers(0, 256, (count, size * dtype.itemsize), np.uint8).view(dtype)
    terms[1, :100] = -terms[0, :100]
    terms[:, 100:130] = draw.choice([-0.0] * 9 + [0.0], (count, 30))
    terms[:, 130:160] = draw.choice([1, 1, 1, 1, 1, 1, np.inf, -np.inf, -np.inf, np.nan], (count, 30))
    ends = [float(info.max), float(info.smallest_subnormal), 0.0]
    terms[:, 160:220] = draw.choice(ends, (count, 60)) * draw.choice([-1, 1], (count, 60))
    return terms


def floats(array):
    return hu.array(array, "f64").tolist()


def texts(numbers):
    """These tell -0 from 0, and take NaN for NaN."""
    return list(map(str, numbers))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_order_and_grouping_gives_the_exact_sum_rounded_once_and_one_pickle(dtype):
    terms, draw = hard_terms(dtype), random.Random(1)
    sums = [exact_sum(column) for column in floats(terms.T)]
    whole = holding(*terms)
    for _ in range(5):
        parts = [holding(term) for term in terms] + [hu.GradientAccumulator({"w": terms[0]})]
        while len(parts) > 1:
            draw.shuffle(parts)
            parts.append(again(parts.pop()) + draw.choice([again, copy.copy])(parts.pop()))
        (total,) = parts
        assert total.count == 7 and pickle.dumps(total) == pickle.dumps(whole)
        assert total.sum()["w"].dtype == dtype
        assert texts(floats(total.sum()["w"])) == texts(rounded(each, dtype) for each in sums)
        assert texts(floats(total.mean()["w"])) == texts(rounded(each / 7, dtype) for each in sums)


def test_sum_leaves_its_parts_alone_and_names_may_come_in_any_order():
    one, other = hu.GradientAccumulator({"a": 0.0, "b": 0.0}), hu.GradientAccumulator({"b": 0.0, "a": 0.0})
    one.add({"b": 1, "a": 2})
    other.add({"a": 10, "b": 20})
    assert dict(sum([one, other, one]).sum()) == {"a": 14, "b": 22}
    assert sum([one]) is not one and (one.count, other.count) == (1, 1)
    one.merge(one)
    assert dict(one.sum()) == {"a": 4, "b": 2}
    one.clear()
    assert dict(again(one).sum()) == {"a": 0, "b": 0}
    with pytest.raises(hu.UsageError, match="no mean"):
        one.mean()


def test_the_most_terms_of_the_largest_value_pickle_and_one_more_is_refused():
    largest = holding(np.float32(-np.finfo(np.float32).max))
    total = copy.copy(largest)
    for _ in range(62):
        total = total + total + largest
    assert again(total).count == 2**63 - 1 and again(total).mean()["w"] == largest.sum()["w"]
    with pytest.raises(hu.LimitError):
        total.add({"w": 1})


def test_threads_may_share_accumulators():
    ones = np.ones(5000, np.float32)
    total, empty = holding(ones), hu.GradientAccumulator({"w": ones})
    calls = [lambda: total.add({"w": ones}), lambda: total.merge(empty), lambda: again(total)] * 40
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        copies = [each for each in pool.map(lambda call: call(), calls) if each is not None]
    assert total.count == 41
    for each in (total, *copies):
        assert (each.sum()["w"] == each.count).all()


@pytest.mark.parametrize(
    "other, kind, message",
    [
        (
            {"a": np.ones(2), "b": np.ones((1, 2))},
            hu.ShapeError,
            r"f64\[1, 2\] for .* 'b', which is f64\[2\]",
        ),
        ({"a": np.ones(2), "b": np.ones(2, np.float32)}, hu.DTypeError, r"f32\[2\] for .* 'b'"),
        ({"a": np.ones(2)}, hu.SymbolError, "nothing for the parameter 'b'"),
        (dict.fromkeys("abc", np.ones(2)), hu.SymbolError, "'c', which is none of these"),
    ],
)
def test_other_parameters_are_refused_and_change_nothing(other, kind, message):
    total = hu.GradientAccumulator(dict.fromkeys("ab", np.ones(2)))
    with pytest.raises(kind, match=message):
        total.add(other)
    with pytest.raises(kind, match=message):
        total.merge(again(hu.GradientAccumulator(other)))
    assert total.count == 0 and not total.sum()["a"].any()


def sealed(body, **changes):
    """The form of docs/training.md."""
    header = {"kind": "GradientAccumulator", "version": 1, "count": 2, "parameters": [["w", "f16", [1]]]}
    content = json.dumps(header | changes, separators=(",", ":")).encode() + b"\n" + bytes(body)
    return content + zlib.crc32(content).to_bytes(4, "little")


def test_the_pickle_has_the_form_that_the_manual_gives():
    terms = np.array([[0, -0.0, np.inf, 1, np.inf, 1, -3], [-0.0, -0.0, 1, -np.inf, -np.inf, 2**-24, 0.5]])
    # In units of 2^-24, the last two are 0x01000001 and -0x0280 * 256^2.
    body = [0, 1, 2, 3, 4, *(11, 0, 1, 0, 0, 1), *(8, 2, 0x80, 0x02)]
    assert holding(*terms.astype(np.float16)).__reduce__()[1] == (
        sealed(body, parameters=[["w", "f16", [7]]]),
    )


def test_a_pickle_is_compact_and_dask_is_told_the_memory():
    total = holding(*hu.Seed(1).normal((8, 10_000), deviation=1e-3))
    assert len(pickle.dumps(total)) < 7 * 10_000
    assert 56 * 10_000 <= sys.getsizeof(total) < 57 * 10_000


@pytest.mark.parametrize("make", [holding, lambda w: hu.Training({"w": w}), lambda w: holding(w).sum()])
def test_a_pickle_with_any_byte_changed_or_cut_off_is_refused(make):
    opener, (content,) = make(np.array([1, -0.1], np.float32)).__reduce__()
    for at in range(len(content)):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]):
            with pytest.raises(hu.FileError, match="truncated or damaged"):
                opener(damaged)


@pytest.mark.parametrize(
    "content, message",
    [
        (sealed([0], version=2), "has version 2, .* upgrade halfulp"),
        (sealed([]), "damaged"),
        (sealed([0, 0]), "damaged"),
        (sealed([0], count=0), "damaged"),
        (sealed([], count=-1), "damaged"),
        (sealed([7, 0, 1]), "damaged"),
        (sealed([5, 5, 4]), "damaged"),
        (sealed([5, 255, 127, 1]), "damaged"),
        (sealed([255, 255, 255]), "damaged"),
    ],
)
def test_a_checksum_does_not_make_nonsense_a_sum(content, message):
    opener, _ = holding(np.float16(1)).__reduce__()
    assert opener(sealed([5, 3, 1])).sum()["w"] == 1
    with pytest.raises(hu.FileError, match=message):
        opener(content)


def stored_things():
    """What training-1.pickle holds, in version 1 of the form. Never write that file again."""
    weights = {"w": hu.array([1.5, -0.0, 3e38], "bf16"), "b": np.float64(0.1)}
    total = hu.GradientAccumulator(weights)
    total.add(weights)
    total.add({"w": [1e-30, -0.0, math.inf], "b": -1e300})
    optimizers = hu.Sgd(0.5, momentum=0.25), hu.Adam(beta1=0.5), hu.AdamW(eps=1)
    training = hu.Training(weights).step(optimizers[0], {"w": [1, 2, 0], "b": 4})
    return total, training, training.parameters(), hu.Seed(5).fork("a"), optimizers


def test_the_pickles_of_version_1_open():
    total, training, parameters, *others = pickle.loads(STORED.read_bytes())
    assert others == list(stored_things()[3:])
    total.add({"w": [-1.5, -0.0, 1], "b": 1e300})
    assert total.count == 3 and total.sum()["b"] == 0.1
    assert total.sum()["w"].tobytes() == hu.array([1e-30, -0.0, math.inf], "bf16").tobytes()
    assert list(parameters) == ["w", "b"] and floats(parameters["w"][:2]) == [1, -1]
    training = training.step(others[1][0], {"w": [0, 0, 0], "b": 0})
    assert training.steps == 2 and floats(training.parameters()["w"][:2]) == [0.875, -1.25]
