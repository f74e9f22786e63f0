"""`./dev campaign`, its second opinion, and what of the IREE backend needs no IREE."""

import sys

import faulty_backends
import jax
import mpmath as mp
import numpy as np
import pytest
from bench.campaign import __main__ as command
from bench.campaign.confirm import Status, by_mpmath, opinion_of
from bench.campaign.reals import Reals

import halfulp as hu
from halfulp import _core
from halfulp.arrays import is_floating
from halfulp.backends import Job, jax_adapter
from halfulp.fuzzing.cases import Case


def case_of(function, x, dtype="f32"):
    tape, x = hu.Tape(), hu.array(x, dtype)
    y = function(tape.input("x", x.shape, dtype))
    tape.output(y, "y")
    return Case(tape.seal(), {"x": x}, hu.array(np.ones(y.shape), y.dtype))


def results_of(case, grad=None):
    job = Job.of(case.network, case.inputs).differentiating(grad, case.cotangent if grad else None)
    return faulty_backends.honest(job)


def test_mpmath_and_halfulp_agree_on_each_node_of_random_graphs():
    compared = 0
    for number in range(0, 426, 5):
        case = Case.of(_core.fuzz_case(1, number))
        reals, run = Reals(), case.network.run(case.inputs, threads=1)

        def after(node, value, reals=reals, run=run, number=number):
            nonlocal compared
            ours = run[node.symbol]
            if not is_floating(node.dtype):
                assert (value == reals.array(ours)).all(), (number, node)
            # An f64 composite is rounded at each step, and the formats that are only stored round by rules
            # of their own.
            elif not (node.dtype == np.float64 and node.recipe) and not hu.arrays.is_storage_only(node.dtype):
                rounded = hu.array(value.astype(np.float64), node.dtype).astype(np.float64)
                np.testing.assert_allclose(
                    rounded, ours.astype(np.float64), 1e-15, err_msg=f"{number}: {node}"
                )
                compared += bool(node.operands)
            return reals.array(ours)

        leaves = {case.network.names[name]: reals.array(x) for name, x in case.inputs.items()}
        with mp.workprec(2200):
            reals.walk(case.network, leaves, [case.network.names["y"]], after)
    assert compared > 150


@pytest.mark.parametrize(
    "function, x, slopes",
    [
        (hu.sin, [0.5], [np.cos(0.5)] * 2),
        (hu.abs, [0], [-1, 1]),
        (lambda x: x * hu.stop_gradient(x), [3], [3, 3]),
        (lambda x: x.astype("bf16") * 3, [1.001], [3, 3]),
        (lambda x: x + x.constant([3e38]), [1e-38], [1, 1]),
    ],
)
def test_differences_give_the_slope_from_each_side(function, x, slopes):
    case = case_of(function, x)
    with mp.workprec(3400):
        ends = by_mpmath(case, results_of(case, "y"), "grad/x", (0,))
    np.testing.assert_allclose([float(each) for each in ends], slopes, 1e-15)


@pytest.mark.parametrize("name, grad", [("y", None), ("grad/x", "y")])
def test_a_fault_is_confirmed_and_a_false_alarm_is_not(name, grad):
    def opinion(results, reference):
        options = {"grad": grad, "cotangent": case.cotangent} if grad else {}
        return opinion_of(case, results, hu.check(reference.network, case.inputs, results, **options))

    case, other = case_of(hu.tanh, [0.5, 2]), case_of(hu.erf, [0.5, 2])
    honest = results_of(case, grad)
    wrong = opinion(honest | {name: honest[name] * np.float32([1, 1.001])}, case)
    assert wrong.status == Status.confirmed and wrong.detail.startswith(f"{name}[1] is ")
    # As if `check` had the wrong function.
    assert opinion(honest, other).status == Status.disputed


def test_the_command_confirms_each_finding_and_resumes(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["campaign", "onnxruntime", "--out", str(tmp_path), *arguments])
        return command.main(), capsys.readouterr().out

    def of_a_lost_nan(backend, **options):
        calls.append((options["first"], options["cases"]))
        tape = hu.Tape()
        tape.output(hu.max_pool(tape.input("x", default=np.float32([[[np.nan, 1]]])), 2) + [[[0, 1]]], "y")
        return fuzz_backend(backend, network=tape.seal(), **options)

    calls, fuzz_backend = [], hu.fuzz_backend
    monkeypatch.setattr(hu, "fuzz_backend", of_a_lost_nan)
    monkeypatch.setattr(command.os, "environ", dict(command.os.environ))
    monkeypatch.setitem(command.SETTINGS, "onnxruntime", command.Settings(has_gradients=False, shard=2))
    run("--cases", "2")
    status, text = run("--cases", "3", "--resume")
    assert status == 0 and calls == [(0, 2), (2, 1)]
    assert "| onnxruntime | 3 | 0 | 3 |" in text and "is 1.0, and mpmath has nan" in text
    assert (tmp_path / "onnxruntime/seed-1-case-0/model.halfulp").exists()


def test_without_iree_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "iree", None)
    with pytest.raises(hu.MissingExtraError, match=r"pip install 'halfulp\[iree\]'"):
        hu.check(case_of(hu.tanh, [1]).network, against="iree")


def test_barriers_make_a_compiler_return_the_values_that_it_used():
    programs = []

    def compiler(function):
        def run(*arguments):
            programs.append(jax.jit(function).lower(*arguments).as_text())
            return jax.jit(function)(*arguments)

        return run

    tape, x = hu.Tape(), hu.array([0.3, 1.7], "bf16")
    tape.output(hu.exp(tape.name(tape.input("x", default=x) * 3.1, "inner")), "y")
    network = tape.seal()
    job = Job.of(network).differentiating("y", 1)
    assert hu.check(network, {}, jax_adapter.run_job(job, compiler, barriers=True), grad="y", cotangent=1)
    # Of two values, and of their gradients.
    assert programs[0].count("optimization_barrier") == 4
