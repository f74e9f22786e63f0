"""Near a tie only the tied candidates pass, and at an exact tie each of them does."""

import itertools

import numpy as np
import pytest
import torch

import halfulp as h

RANDOM = np.random.default_rng(0)
#: x @ W has its columns 0 and 1 less than a rounding apart, and far above the others.
X = np.full((1, 64), 0.7, "f4")
W = RANDOM.standard_normal((64, 10)).astype("f4")
W[:, 0] = W[:, 1] = abs(W[:, 0]) + 1
W[0, 1] = np.nextafter(W[0, 1], np.float32(9))
THIRD = int(np.argsort(-(X @ W)[0])[2])
TABLE = RANDOM.standard_normal((10, 6)).astype("f4")


def judge_of(function, **inputs):
    """From a supplied y to its report."""
    tape = h.Tape()
    tape.output(function(*[tape.input(name, x.shape, x.dtype) for name, x in inputs.items()]), "y")
    network = tape.seal()
    return lambda y: h.check(network, inputs, {"y": y}, diagnose=False)


def passing(judge, results):
    """The positions of the results that pass. The others must be faults."""
    verdicts = [judge(np.asarray(y)).verdict for y in results]
    assert "inconclusive" not in verdicts
    return [at for at, verdict in enumerate(verdicts) if verdict.passed]


@pytest.mark.parametrize(
    ("function", "of_index"),
    [
        (lambda z: h.argmax(z, 1), lambda i: [i]),
        (lambda z: h.argmin(-z, 1), lambda i: [i]),
        (lambda z: h.argmax(h.softmax(z), 1), lambda i: [i]),
        (lambda z: h.reshape(h.argmax(z, 1), (1, 1)).astype("i32"), lambda i: np.int32([[i]])),
        (lambda z: h.argsort(z, 1, True)[:, 0], lambda i: [i]),
        (lambda z: h.argmax(z, 1) * 3 + 1, lambda i: [3 * i + 1]),
        (lambda z: h.argmax(z, 1).astype("f32"), lambda i: np.float32([i])),
        (lambda z: h.max_pool_indices(h.reshape(z, (1, 1, 10)), [10]), lambda i: [[[i]]]),
    ],
)
def test_near_a_tie_only_the_tied_indices_pass(function, of_index):
    judge = judge_of(lambda x, w: function(x @ w), x=X, w=W)
    assert passing(judge, [of_index(i) for i in [*range(11), -1, -9, -12345]]) == [0, 1]


@pytest.mark.parametrize("dtype", ["f4", "f2", "i8"])
def test_at_an_exact_tie_each_candidate_passes(dtype):
    x = (np.arange(120) % 3).astype(dtype)
    judge = judge_of(lambda x: h.argmax(x, 0), x=x)
    assert passing(judge, range(120)) == np.flatnonzero(x == 2).tolist()


def test_large_integers_do_not_tie_by_rounding():
    assert passing(judge_of(lambda x: h.argmax(x, 0), x=np.int64([2**62, 2**62 + 1])), range(2)) == [1]


def test_any_nan_is_the_largest():
    judge = judge_of(lambda x: h.argmax(x, 0), x=np.float32([np.inf, np.nan, 1, np.nan]))
    assert passing(judge, range(4)) == [1, 3]


def test_a_sort_passes_in_just_the_orders_that_sort():
    x = np.float32([2, 1, 2, 2])
    orders = list(itertools.product(range(4), repeat=3))
    right = [at for at, order in enumerate(orders) if sorted(order) == [0, 2, 3]]
    assert passing(judge_of(lambda x: h.top_k(x, 3)[1], x=x), orders) == right


def test_a_long_sort_of_equal_keys_passes_in_any_order():
    keys = np.random.default_rng(1).integers(0, 4, 20000)
    order = np.lexsort((np.random.default_rng(2).random(20000), keys))
    repeated = np.concatenate([order[1:2], order[1:]])
    assert passing(judge_of(lambda x: h.argsort(x, 0), x=keys), [order, repeated, order[::-1].copy()]) == [0]


def test_a_top_k_near_a_tie_repeats_no_index():
    judge = judge_of(lambda x, w: h.top_k(x @ w, 3)[1], x=X, w=W)
    orders = [(0, 1, THIRD), (1, 0, THIRD), (0, 0, THIRD), (1, 1, THIRD), (0, THIRD, 1), (THIRD, 1, 0)]
    assert passing(judge, [[order] for order in orders]) == [0, 1]


def test_a_one_hot_has_one_of_the_tied_candidates():
    places = np.arange(10)
    judge = judge_of(lambda x, w, p: h.equal(h.argmax(x @ w, 1), p), x=X, w=W, p=places)
    assert passing(judge, [places == 0, places == 1, places == 7, places < 2, places < 0]) == [0, 1]


def test_a_count_moves_only_by_its_ties():
    judge = judge_of(lambda x, w: h.sum(h.equal(h.argmax(x @ w, 1), 0).astype("f32")), x=X.repeat(3, 0), w=W)
    assert passing(judge, np.float32([0, 1, 2, 3, 4, -1, 1.5])) == [0, 1, 2, 3]


@pytest.mark.parametrize("after", [np.eye(6, dtype="f4"), None])
@pytest.mark.parametrize("is_exact", [False, True])
def test_a_gathered_row_is_that_of_one_tied_candidate(after, is_exact):
    def gathered(x, w, table):
        rows = h.gather(table, h.argmax(w[:1] if is_exact else x @ w, 1), 0)
        return rows if after is None else rows @ after

    w = np.minimum(W, W[0, 0]) - (np.arange(10) > 1).astype("f4") if is_exact else W
    a, b = TABLE[:2]
    rows = [a, b, TABLE[7], (a + b) / 2, np.concatenate([a[:3], b[3:]]), 2 * a - b, 2 * b - a]
    assert passing(judge_of(gathered, x=X, w=w, table=TABLE), [row[None] for row in rows]) == [0, 1]


@pytest.mark.parametrize(
    ("function", "offset", "dtype"),
    [
        (h.floor, 0, "f4"),
        (h.ceil, -1, "f4"),
        (h.round, -0.5, "f4"),
        (lambda z: z.astype("i32"), 0, "i4"),
        (lambda z: h.clip(h.floor(z), 0, 100).astype("i8"), 0, "i1"),
    ],
)
def test_a_step_function_gives_only_its_neighbouring_outcomes(function, offset, dtype):
    x = np.full(70, 0.1, "f4")  # their sum is 7, give or take a rounding
    judge = judge_of(lambda x: function(h.sum(x) + offset), x=x)
    assert passing(judge, np.array([6, 7, 5, 8, 0, 6.5 if dtype == "f4" else 70], dtype)) == [0, 1]


def test_many_roundings_may_each_go_either_way_and_no_further():
    x = np.full((500, 70), 0.1, "f4")
    judge = judge_of(lambda x: h.floor(h.sum(x, 1)) * 0.25, x=x)
    either = np.random.default_rng(1).integers(6, 8, 500).astype("f4")
    results = [either, *(np.where(np.arange(500) == 9, other, either) for other in [5, 8, 6.5])]
    assert passing(judge, [y / 4 for y in results]) == [0]


def test_a_result_that_rounding_leaves_wholly_open_is_inconclusive():
    x = np.random.default_rng(1).standard_normal(64).astype("f4")
    assert judge_of(lambda x: (x * 1e-4 + 1e5) - 1e5 > 0, x=x)(x < 0).verdict == "inconclusive"
    judge = judge_of(lambda x: h.argmax((x * 1e-4 + 1e5) - 1e5, 0), x=x)
    assert judge(np.array(x.argmin())).verdict == "inconclusive"


@pytest.mark.parametrize("deep", [False, True])
def test_torch_passes_in_bf16_and_the_least_likely_token_never_does(deep):
    def logits(library, x, a, b):
        return (library.tanh(x @ a) if deep else x) @ b

    generator = torch.Generator().manual_seed(0)
    x, a, b = (torch.randn(shape, generator=generator) for shape in [(200, 64), (64, 64), (64, 500)])
    x, a, b = x.bfloat16(), (a / 8).bfloat16(), b.bfloat16()
    theirs = logits(torch, x, a, b)
    assert judge_of(lambda *v: h.argmax(logits(h, *v), 1), x=x, a=a, b=b)(theirs.argmax(1))
    assert judge_of(lambda *v: h.top_k(logits(h, *v), 20)[1], x=x, a=a, b=b)(theirs.topk(20).indices)
    report = judge_of(lambda *v: h.argmax(logits(h, *v), 1), x=x, a=a, b=b)(theirs.argmin(1))
    assert report["y"].reason.startswith("200 of 200")


def test_the_gradient_of_a_tied_top_k_goes_to_any_candidate():
    tape = h.Tape()
    tape.output(h.sum(h.top_k(tape.input("x", (4,)), 2)[0]), "y")
    network, x = tape.seal(), np.float32([3, 1, 3, 3])
    gradients = np.float32([[1, 0, 1, 0], [0, 0, 1, 1], [1, 0, 0, 1], [1, 1, 0, 0], [1, 0, 1, 1]])
    assert passing(lambda g: h.check(network, {"x": x}, {"grad/x": g}, grad="y"), gradients) == [0, 1, 2]


def test_a_top_k_mask_has_k_of_the_tied_candidates():
    def mask(x):
        return h.scatter(x * 0, h.top_k(x, 3)[1], (x * 0 + 1)[:3], 0)

    masks = np.float32(list(itertools.product([0, 1], repeat=6)))
    right = [at for at, m in enumerate(masks) if m.sum() == 3 and m[1] == 1 and m[4] == 0]
    assert passing(judge_of(mask, x=np.float32([2, 5, 2, 2, 1, 2])), masks) == right


def test_a_mixture_of_experts_passes_at_many_ties_with_no_other_expert():
    random = np.random.default_rng(1)
    scores = np.tile(np.float32([3, 2, 2, 1]), (100, 1))
    experts = random.standard_normal((100, 4, 8)).astype("f4")

    def mixed(scores, experts):
        gates, chosen = h.top_k(h.softmax(scores), 2)
        return h.sum(h.reshape(h.scatter(scores * 0, chosen, gates, 1), (100, 4, 1)) * experts, 1)

    def results(first_token):
        used = np.float32([[1, 1, 0, 0], [1, 0, 1, 0]])[random.integers(0, 2, 100)]
        used[0] = first_token
        return ((torch.tensor(scores).softmax(1).numpy() * used)[:, :, None] * experts).sum(1)

    judge = judge_of(mixed, scores=scores, experts=experts)
    firsts = [[1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1], [1, 1, 1, 0], [1, 0, 0, 0]]
    assert [judge(results(first)).passed for first in firsts] == [True, True, False, False, False]
