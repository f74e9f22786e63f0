"""Recording from Python, and the runs, gradients and plans of what was recorded."""

import concurrent.futures
import os
import signal
import threading
import time
from fractions import Fraction

import mpmath
import numpy as np
import pytest

import halfulp as hu

X = np.array([[1.5, -2, 0.25], [3, 0.5, -1]], np.float32)
W = np.array([[1, 2], [-0.5, 4], [8, 0.125]], np.float32)


def layer():
    tape = hu.Tape()
    hidden = tape.name(tape.input("x", X.shape) @ tape.parameter("w", W), "hidden")
    tape.output((hidden * hidden).sum(), "loss")
    tape.name(hu.exp(hidden), "aside")
    return tape


def value_of(function, *arrays, **options):
    tape = hu.Tape()
    result = function(*map(tape.constant, arrays))
    return tape.seal().run(**options)[result]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (2 - x) * x / 4 + x**2 - (-x) % 2,
        lambda x: W.T * x + np.float32(3) * abs(x) + [1, 2, 3],
        lambda x: W @ x + (x.T @ W.T).mT,
        lambda x: ((x > 0) & ~(x >= 3)) | ((x == -1) ^ (x != 0.5)) | (x < -1.5) & (x <= 0),
        lambda x: (x.astype("int32") << 3 | 1) >> 1,
        lambda x: x[1, ::-1][None, 1:],
        lambda x: x[..., -1],
        lambda x: x[:, [2, 0, -1, 1]],
        lambda x: x[:, -9:0:-1],
        lambda x: x[5:, 9:-9:-2],
        lambda x: x.reshape(3, -1).sum(0) + x.reshape((6,)).reshape(3, 2).sum((0, 1)),
    ],
)
def test_operators_mean_what_they_do_in_numpy(function):
    expected = function(X)
    result = value_of(function, X)
    assert result.shape == expected.shape
    assert (result == expected).all()


@pytest.mark.parametrize(
    ("function", "numbers", "dtype"),
    [
        (lambda x, given: hu.gather(x, given, 1), [2, 0], "i64"),
        (hu.gather, 1, "i64"),
        (hu.embedding, [1, 1, 0], "i64"),
        (lambda x, given: hu.gather_elements(x, given, 1), [[2], [0]], "i64"),
        (lambda x, given: hu.scatter(x, given, x[:1], 0), [[1, 0, 1]], "i64"),
        (lambda x, given: hu.scatter_add(x, given, x[:1], 0), [[1, 0, 1]], "i64"),
        (lambda x, given: hu.scatter_reduce("max", x, given, x[:1], 0), [[1, 0, 1]], "i64"),
        (lambda x, given: hu.cache_write(x, x[:1], given), 1, "i64"),
        (lambda x, given: hu.cached_attention(x[None, :1], x[None], x[None], given), 1, "i64"),
        (hu.cross_entropy, [2, 0], "i64"),
        (hu.cross_entropy, [[0.5, 0, 0.5], [0, 1, 0]], "f32"),
        (hu.nll_loss, [2, 0], "i64"),
        (lambda x, given: x @ given, [1, 2, 0.1], "f32"),
        (lambda x, given: given @ x, [1, 2], "f32"),
        (lambda x, given: hu.matmul_add(x, x.T, given), [1, 2], "f32"),
        (hu.linear, [[1, 2, 3]], "f32"),
        (hu.bias_add, [1, 2, 3], "f32"),
        (lambda x, given: hu.einsum("j,ij", given, x), [1, 2, 3], "f32"),
        (lambda x, given: hu.binary_cross_entropy(hu.sigmoid(x[0]), given), [1, 0, 1], "f32"),
        (lambda x, given: hu.binary_cross_entropy_with_logits(x[0], given), [1, 0, 1], "f32"),
        (lambda x, given: hu.mse_loss(x[0, 0], given), 0.1, "f32"),
        (lambda x, given: hu.l1_loss(x[0], given), [1, 2, 3], "f32"),
    ],
)
def test_numbers_and_lists_stand_for_arrays(function, numbers, dtype):
    expected = value_of(lambda x: function(x, hu.array(numbers, dtype)), X)
    np.testing.assert_array_equal(value_of(lambda x: function(x, numbers), X), expected, strict=True)


def test_an_integer_past_the_doubles_stays_exact():
    assert value_of(lambda x: x + (2**60 + 1), np.int64(2)) == 2**60 + 3


def test_a_sum_is_the_exact_one_rounded_once():
    terms = np.random.default_rng(0).standard_normal(500) * 10.0 ** np.arange(-250, 250)[::-1] % 1e9
    assert value_of(hu.sum, terms) == float(sum(map(Fraction, terms)))


def test_each_provenance_keeps_what_it_says():
    network = layer().seal()
    runs = {
        "complete": network.forward({"x": X}),
        "sliced": network.interpret("loss", {"x": X}),
        "observed": network.plan().run({"x": X}),
        "training": network.plan("loss", backward=True, observed=["aside"]).run({"x": X}),
    }
    computed = {kind: set(run) - {"x", "w"} for kind, run in runs.items()}
    assert computed == {
        "complete": {"hidden", "loss", "aside"},
        "sliced": {"hidden", "loss"},
        "observed": {"loss"},
        "training": {"loss", "aside"},
    }
    for kind, run in runs.items():
        assert (run.provenance, run["loss"]) == (kind, ((X @ W) ** 2).sum())
        if kind != "observed":
            assert (run.backward("loss")["w"] == X.T @ (2 * X @ W)).all()
    with pytest.raises(hu.UsageError, match="observed"):
        runs["observed"]["hidden"]
    with pytest.raises(hu.UsageError):
        runs["observed"].backward("loss")


def test_values_symbols_and_names_are_all_keys():
    tape = layer()
    x, hidden = tape["x"], tape["hidden"]
    network = tape.seal()
    run = network.run({x: X})
    assert {hidden.symbol: 1}[network["hidden"]] == 1
    assert (run[hidden] == run[hidden.symbol]).all() and (run["hidden"] == X @ W).all()
    assert list(run.backward("loss")) == ["w", "x"]
    assert list(run.backward("loss", wrt=[x])) == ["x"]
    assert "hidden" in run and "nothing" not in run


def test_recorded_and_scanned_derivatives_are_those_of_calculus():
    tape = layer()
    seed, tangent = np.array([[1, 0], [2, -1]], np.float32), np.ones_like(W)
    adjoints = tape.differentiate("loss", ["w", "x"])
    by_w, _ = adjoints
    pulled = tape.vjp("hidden", tape.constant(seed), "w")["w"]
    (pushed,) = tape.jvp("hidden", "w", tape.constant(tangent))
    curved = tape.hvp("loss", "w", tape.constant(tangent))["w"]
    jacobian, hessian = tape.jacobian("hidden", "w"), tape.hessian("loss", "w")
    run = tape.seal().run({"x": X})
    assert (run[by_w] == run.backward("loss")["w"]).all()
    assert (run[pulled] == X.T @ seed).all() and (run.vjp("hidden", seed)["w"] == X.T @ seed).all()
    assert (run[pushed] == X @ tangent).all()
    assert (run[curved] == 2 * X.T @ X @ tangent).all()
    assert (run[jacobian] == np.einsum("ik,jl->ijkl", X, np.eye(2))).all()
    assert (run[hessian] == np.einsum("ik,jl->ijkl", 2 * X.T @ X, np.eye(2))).all()


def test_parameters_step_and_carry_over_a_reopening():
    tape = layer()
    adjoints = tape.differentiate("loss", "w")
    network = tape.seal()
    run = network.run({"x": X})
    stepped = network.parameters().step(run.recorded_gradients(adjoints), 0.25)
    assert (stepped["w"] == W - 0.25 * X.T @ (2 * X @ W)).all()
    assert (
        network.parameters().step(run.backward("loss"), lambda w, g: w - g / 4)["w"] == stepped["w"]
    ).all()

    tape = network.reopen()
    tape.output(tape["loss"] + tape.parameter("b", 7, hu.f32), "more")
    longer = tape.seal()
    assert longer.run({"x": X}, parameters={"w": 0 * W})["more"] == 7
    assert (stepped.carried(longer)["w"] == stepped["w"]).all()
    with pytest.raises(hu.SymbolError):
        run[longer["more"]]


def test_scopes_detach_and_label():
    tape = hu.Tape(kinks="jax")
    x = tape.input("x", default=[0.0, 2.0])
    with tape.no_grad():
        frozen = x * 5
    with pytest.raises(hu.ShapeError, match=r'\[2\] x \[3\].*"/fc1"'), tape.label("/fc1"):
        x @ np.ones(3)
    loss = (abs(x) + frozen).sum()
    assert tape.seal().run().backward(loss)["x"].tolist() == [1, 1]


def test_each_numerics_has_its_own_answer():
    def cancel(x):
        return hu.sqrt(x) * hu.sqrt(x) - x + 2.0**-30

    assert value_of(cancel, np.float32(2), numerics="ideal") == 2.0**-30
    assert value_of(cancel, np.float32(2)) == cancel_in_numpy()
    terms = np.array([2**24, 1, 1], np.float32)
    assert value_of(hu.sum, terms) == 2**24 + 2
    assert value_of(hu.sum, terms, numerics=hu.Emulated(order="sequential")) == 2**24
    assert value_of(hu.sum, terms, numerics=hu.Emulated(accumulator="f64")) == 2**24 + 2


def cancel_in_numpy():
    root = np.sqrt(np.float32(2))
    return root * root - np.float32(2) + np.float32(2.0**-30)


def test_what_ideal_cannot_settle_has_an_enclosure():
    tape = hu.Tape()
    x = tape.constant(2.0)
    undecided = hu.floor(hu.exp(hu.log(x)))
    run = tape.seal().run(numerics=hu.Ideal(max_bits=128))
    assert run.enclosure(x) is None
    assert [bound.item() for bound in run.enclosure(undecided)] == [True, 1, 2]


def test_a_recipe_is_rounded_once_and_its_rule_runs_later_on_any_thread():
    callers = []

    def rule(g, x, *, beta):
        callers.append(threading.get_ident())
        return g * hu.sigmoid(beta * x)

    soft = hu.Recipe("soft", lambda x, *, beta: hu.log1p(hu.exp(beta * x)) / beta, [rule])
    tape = hu.Tape()
    y = soft(tape.input("x", default=X), beta=3.0)
    targets = [y.sum() * scale for scale in (1, 2, 4, 8)]
    run = tape.seal().run()
    del soft
    assert not callers
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: run.backward_each(targets, threads=2), range(2)))
    assert callers and threading.get_ident() not in callers

    def rounded(function):
        return np.array([[float(function(mpmath.mpf(3 * float(x)))) for x in row] for row in X], np.float32)

    assert (run[y] == rounded(lambda z: mpmath.log1p(mpmath.exp(z)) / 3)).all()
    assert (results[1][2]["x"] == 4 * rounded(mpmath.sigmoid)).all()


def test_an_exception_in_a_rule_reaches_the_caller_of_backward():
    tape = hu.Tape()
    x = tape.input("x", default=1.0)
    broken = hu.Recipe("broken", lambda x: x * x, [lambda g, x: 1 / 0])(x)
    blind = hu.Recipe("blind", lambda a, b: a * b, [False, None])(x, x)
    with pytest.raises(hu.DTypeError, match="must return one Value"):
        hu.Recipe("number", lambda x: 1.0)(x)
    run = tape.seal().run()
    assert run.backward(blind)["x"] == 1
    with pytest.raises(ZeroDivisionError):
        run.backward_each([broken, broken], threads=2)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda tape: tape["x"] @ tape["x"], ValueError, r"matmul: \[2, 3\] x \[2, 3\]"),
        (lambda tape: tape["x"] + np.ones(3), TypeError, "f32.* and f64"),
        (lambda tape: tape["x"] + "1", TypeError, "expected a Value or a number"),
        (lambda tape: tape["x"] + layer()["x"], KeyError, "tape"),
        (lambda tape: tape["x"][2], ValueError, "outside axis 0"),
        (lambda tape: hu.softmax(X), TypeError, "softmax: expected a Value"),
        (lambda tape: hu.sum(tape["x"], 1.5), TypeError, "sum: axes must be a list of integers"),
        (lambda tape: hu.mse_loss(tape["x"], X, "average"), ValueError, "none, mean, sum"),
        (lambda tape: bool(tape["x"] > 0), ValueError, "where"),
        (lambda tape: tape.input("x", (1,)), KeyError, '"x"'),
        (lambda tape: tape.input("huge", (2**40, 2**40)), ValueError, "limit"),
        (lambda tape: tape["\ud800"], TypeError, "expected a name"),
        (lambda tape: tape.seal().parameters().step(None, 1), TypeError, "expected Parameters"),
        (lambda tape: tape[3], TypeError, "expected a name"),
        (lambda tape: (tape.seal(), tape.constant(1)), ValueError, "sealed"),
        (lambda tape: (tape.seal(), tape.seal()), ValueError, "sealed"),
        (lambda tape: tape.seal().run(), (KeyError, ValueError), '"x"'),
        (lambda tape: tape.seal().run(X), TypeError, "dict"),
        (lambda tape: tape.seal().run({"y": X}), KeyError, '^[^\'].*"y"'),
        (lambda tape: tape.seal().run({"x": X.T}), ValueError, r"\[3, 2\]"),
        (lambda tape: tape.seal().run({"x": X}, "precise"), ValueError, "exact, ideal"),
        (lambda tape: tape.seal().run({"x": X}, thread=1), TypeError, "threads"),
        (lambda tape: tape.seal().run({"x": X}, threads=-1), ValueError, "threads"),
        (lambda tape: tape.seal().run({"x": X * 100}, trap=True), FloatingPointError, "aside"),
        (lambda tape: tape.seal().run({"x": X}).backward("hidden"), ValueError, r"\[2, 2\]"),
        (lambda tape: tape.seal().run({"x": X}, parameters=layer().seal().parameters()), KeyError, "network"),
    ],
)
def test_bad_input_raises_the_usual_exception_with_the_engines_message(misuse, error, message):
    with pytest.raises(error, match=message) as caught:
        misuse(layer())
    assert isinstance(caught.value, hu.Error)


def test_the_memory_limit_refuses_and_can_be_put_back():
    before = hu.limits(memory_bytes=1 << 20)
    try:
        with pytest.raises(hu.LimitError):
            hu.array(np.zeros(1 << 20))
    finally:
        hu.limits(**before)
    assert hu.array(np.zeros(1 << 20)).size == 1 << 20


def hours_of_work():
    tape = hu.Tape()
    x = tape.constant(np.linspace(0, 1, 1000))
    for _ in range(20_000):
        x = hu.erfc(x)
    return tape.seal()


def test_ctrl_c_stops_long_work_and_other_threads_run_meanwhile(request):
    # A shell starts its background jobs with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    network = hours_of_work()
    # The timer's thread needs the GIL to send the signal.
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        network.run(kernels="spec")
    assert time.process_time() - start < 30


def test_progress_is_reported_and_may_stop_the_work():
    network, calls = layer().seal(), []
    network.run({"x": X}, progress=lambda done, total: calls.append((done, total)))
    assert calls and calls == sorted(calls) and calls[-1][0] <= calls[-1][1]
    with pytest.raises(ZeroDivisionError):
        network.run({"x": X}, progress=lambda done, total: 1 / 0)


def test_networks_and_runs_print_their_names_as_text():
    tape = layer()
    tape.output("hidden", "<script>\x1b[2J")
    network = tape.seal()
    run = network.run({"x": X})
    assert "parameter  w" in repr(network) and "f32[3, 2]" in repr(network)
    assert repr(run).startswith("Run: complete, exact") and "4.5" in repr(run)
    assert "f32[2, 3]" in repr(run.backward("loss"))
    for shown in (network, run):
        assert "\x1b" not in repr(shown)
        assert "<script>" not in shown._repr_html_() and "&lt;script&gt;" in shown._repr_html_()
