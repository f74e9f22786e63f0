"""`check` and matrix units. Other tests hold the emulation that stands in for them to an integer model."""

import json

import numpy as np
import pytest

import halfulp as h

FP8 = "f8e4m3fn"


def network_of(function, inputs):
    tape = h.Tape()
    tape.output(function(*(tape.input(name, x.shape, x.dtype) for name, x in inputs.items())), "y")
    return tape.seal()


def factors(operands, depth, kind="normal", rows=24, columns=32):
    random = np.random.default_rng(depth)
    a, b = random.standard_normal((rows, depth)), random.standard_normal((depth, columns))
    if kind == "positive":
        a, b = abs(a), abs(b)
    if kind == "outliers":
        a[:, random.integers(0, depth, 3)] *= 60
    if kind == "sorted":
        a, b = abs(a), np.sort(b, 0)
    if kind == "subnormal":
        a *= 1e-6
    dtype = h.f32 if operands == "tf32" else getattr(h, operands)
    return {"a": a.astype(dtype), "b": b.astype(dtype)}


def product(inputs, result="f32"):
    return network_of(lambda a, b: h.cast(h.cast(a, "f32") @ h.cast(b, "f32"), result), inputs)


def on(network, inputs, **settings):
    return {"y": network.run(inputs, numerics=h.Emulated(**settings))["y"]}


UNITS = [
    ("v100", "f16"), ("a100", "bf16"), ("a100", "tf32"), ("ada", FP8), ("h100", "bf16"), ("h100", "f8e5m2"),
    ("b200", FP8), ("mi100", "f16"), ("mi250", "bf16"), ("mi300", "f16"), ("mi300", "f8e4m3fnuz"),
    ("vdpbf16ps", "bf16"),
]  # fmt: skip


@pytest.mark.parametrize("kind", ["normal", "positive", "outliers", "sorted"])
@pytest.mark.parametrize(("unit", "operands"), UNITS)
def test_a_unit_passes_under_its_profile_however_it_is_driven(unit, operands, kind):
    inputs = factors(operands, 2048, kind)
    for result in ("f32", "bf16"):
        network = product(inputs, result)
        for way in ({}, {"order": "split_k", "ways": 3}, {"restart": 128}):
            dump = on(network, inputs, unit=unit, operands=operands, **way)
            report = h.check(network, inputs, against=dump, profile=unit, diagnose=False)
            # Sorted fp8 terms may lose 8% or more, and such an error never passes.
            assert report.passed == (report["y"].local_error < 0.08), (result, way, report)


def started_from_a_large_addend(unit, operands, kind, depth=77):
    inputs = {name: x.astype("f4") for name, x in factors(operands, depth, kind).items()}
    inputs["c"] = np.random.default_rng(3).normal(0, 3000, (24, 32)).astype("f4")
    settings = {"unit": unit, "operands": operands, "addend": "first"}
    return inputs, np.array(on(network_of(h.matmul_add, inputs), inputs, **settings)["y"])


@pytest.mark.parametrize("kind", ["normal", "positive"])
@pytest.mark.parametrize(("unit", "operands"), UNITS)
def test_a_unit_may_start_from_the_addend_however_the_model_adds_it(unit, operands, kind):
    inputs, y = started_from_a_large_addend(unit, operands, kind)
    # Beside such an addend, fp8 terms are cut at a place of 1/4.
    spoiled = {"y": y * (1.03 if operands.startswith("f8") else 1.005)}
    for spelling in (
        h.matmul_add,
        lambda a, b, c: a @ b + c,
        lambda a, b, c: (c.reshape(-1) + (a @ b).reshape(-1)).reshape(24, 32),
        lambda a, b, c: a @ b - -c,
    ):
        network = network_of(spelling, inputs)
        report = h.check(network, inputs, against={"y": y}, profile=unit, diagnose=False)
        assert report.passed, report
        assert not h.check(network, inputs, against=spoiled, profile=unit, diagnose=False).passed


def test_a_large_addend_does_not_hide_a_wrong_product():
    inputs, y = started_from_a_large_addend("h100", "bf16", "normal", 1024)
    y += inputs["a"] @ inputs["b"] * 0.01
    network = network_of(lambda a, b, c: a @ b + c, inputs)
    assert h.check(network, inputs, against={"y": y}, profile="h100").verdict == "wrong"


def test_a_unit_is_named_that_took_an_addition_into_its_product():
    inputs, y = started_from_a_large_addend("h100", FP8, "normal")
    finding = h.check(network_of(lambda a, b, c: c + a @ b, inputs), inputs, against={"y": y})["y"]
    words = finding.explanations[0].description
    assert finding.verdict == "imprecise" and "addend=first" in words
    assert words.startswith("these are the bits of an h100 in f8e4m3fn, with the addition inside the product")


def test_an_unknown_profile_is_refused_with_every_unit():
    inputs = factors("f16", 8)
    with pytest.raises(h.Error, match='"h200".*v100, a100, ada, h100, b200, mi100, mi250, mi300, vdpbf16ps'):
        h.check(product(inputs), inputs, against={"y": np.zeros((24, 32), "f4")}, profile="h200")


@pytest.mark.parametrize("unit", ["v100", "h100"])
def test_subnormal_factors_coarsen_the_alignment_and_still_pass(unit):
    inputs = factors("f16", 64, "subnormal")
    network = product(inputs)
    assert h.check(
        network, inputs, against=on(network, inputs, unit=unit, operands="f16"), profile=unit
    ).passed


@pytest.mark.parametrize(
    ("operands", "result", "factor"),
    [
        (FP8, "f32", 1.01),
        (FP8, "bf16", 1.01),
        ("f8e5m2", "f32", 0.99),
        ("bf16", "f32", 1.0001),
        ("tf32", "f32", 1.005),
    ],
)
def test_a_profile_still_finds_a_wrong_scale(operands, result, factor):
    inputs = factors(operands, 1024)
    honest = on(product(inputs), inputs, unit="h100", operands=operands)["y"]
    dump = {"y": (np.float64(honest) * factor).astype(getattr(h, result))}
    # The same numbers in f32, as a recording has them.
    for given in (inputs, {name: x.astype("f4") for name, x in inputs.items()})[
        : 2 if result == "f32" else 1
    ]:
        report = h.check(product(given, result), given, against=dump, profile="h100")
        assert report.verdict.is_fault, report


@pytest.mark.parametrize(
    ("operands", "machine", "profile"),
    [
        ("f16", {"unit": "h100", "operands": "f16", "accumulator": "f16"}, "h100"),
        ("tf32", {"unit": "h100", "operands": "bf16"}, "h100"),
        ("tf32", {"unit": "a100", "operands": "tf32"}, "v100"),
        (FP8, {"unit": "h100", "operands": FP8}, "b200"),
    ],
)
def test_a_profile_allows_only_its_own_unit_on_the_models_own_format(operands, machine, profile):
    inputs = factors(operands, 1024)
    network = product(inputs)
    finding = h.check(network, inputs, against=on(network, inputs, **machine), profile=profile)["y"]
    assert finding.verdict == "imprecise" and finding.same_function
    assert f"{machine['unit']} " in finding.explanations[0].description


def test_a_profile_with_a_restart_fails_a_kernel_without_one(tmp_path):
    inputs = factors(FP8, 4096, "positive")
    network = product(inputs)
    (tmp_path / "slow.json").write_text(json.dumps({"unit": "h100", "restart": 128}))
    for restart, passes in ((128, True), (0, False)):
        dump = on(network, inputs, unit="h100", operands=FP8, restart=restart)
        assert h.check(network, inputs, against=dump, profile=tmp_path / "slow.json").passed == passes


@pytest.mark.parametrize("result", ["f32", "bf16"])
def test_scaled_fp8_counts_as_fp8(result):
    random = np.random.default_rng(1)
    inputs = factors(FP8, 2048, "positive") | {
        "rows": random.uniform(0.01, 0.1, (24, 1)).astype("f4"),
        "columns": random.uniform(0.01, 0.1, (1, 32)).astype("f4"),
    }
    network = network_of(lambda a, b, s, t: h.scaled_matmul(a, b, s, t, dtype=result), inputs)
    dump = on(network, inputs, unit="h100")
    assert h.check(network, inputs, against=dump, profile="h100").passed
    finding = h.check(network, inputs, against=dump)["y"]
    assert finding.verdict == "imprecise"
    assert finding.explanations[0].description.startswith("these are the bits of an h100 in f8e4m3fn")


def test_a_convolution_and_its_gradients_pass_under_the_profile():
    random = np.random.default_rng(2)
    inputs = {"x": abs(random.normal(size=(4, 64, 12, 12))), "w": abs(random.normal(size=(16, 64, 3, 3)))}
    inputs = {name: x.astype(h.f16).astype("f4") for name, x in inputs.items()}
    network = network_of(h.conv, inputs)
    run = network.run(inputs, numerics=h.Emulated(unit="v100", operands="f16"))
    ones = np.ones((4, 16, 10, 10), "f4")
    gradients = run.vjp("y", ones)
    dump = {"y": run["y"]} | {f"grad/{name}": gradients[name] for name in inputs}
    options = {"against": dump, "grad": "y", "cotangent": ones}
    assert h.check(network, inputs, profile="v100", **options).passed
    assert (
        "a v100 in f16" in h.check(network, inputs, against={"y": run["y"]})["y"].explanations[0].description
    )


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"unit": "h100", "operands": "bf16", "addend": "first"}, "an h100 or a b200 in bf16"),
        ({"unit": "a100", "operands": "tf32", "order": "split_k", "ways": 4}, "an a100 or an ada in tf32"),
        ({"unit": "ada", "operands": FP8, "restart": 128}, "an ada in f8e4m3fn"),
        ({"unit": "mi300", "operands": "f16"}, "an mi300 in f16"),
    ],
)
def test_the_diagnosis_names_the_unit_and_settings_that_give_the_bits(machine, words):
    inputs = factors("tf32", 640, rows=300, columns=400) | {"c": np.linspace(-9, 9, 400, dtype="f4")}
    network = network_of(lambda a, b, c: h.relu(h.matmul_add(a, b, c)), inputs)
    dump = on(network, inputs, **machine)
    cause = h.check(network, inputs, against=dump)["y"].explanations[0]
    assert cause.hypothesis == "matrix-unit" and cause.description.startswith(
        f"these are the bits of {words}"
    )
    assert all(f"{name}={value}" in cause.description for name, value in machine.items())


def test_a_pass_is_told_its_unit():
    inputs = factors("bf16", 128)
    network = product(inputs)
    report = h.check(network, inputs, against=on(network, inputs, unit="h100", operands="bf16"))
    assert report.verdict == "ok" and "these are the bits of an h100 or a b200 in bf16" in str(report)


@pytest.mark.parametrize("depth", [2, 4, 256])
def test_no_unit_is_named_for_rounded_factors_on_ordinary_cores(depth):
    inputs = factors("tf32", depth)
    a, b = (x.astype(h.bf16) for x in inputs.values())
    for dtype in ("f4", "f8"):
        dump = {"y": (a.astype(dtype) @ b.astype(dtype)).astype("f4")}
        causes = h.check(product(inputs), inputs, against=dump)["y"].explanations
        assert [cause.hypothesis for cause in causes] == ["bf16-operands"]


def test_no_unit_is_named_for_a_fault_that_lies_in_the_last_few_elements():
    inputs = factors("tf32", 64, rows=600, columns=600)
    network = product(inputs)
    y = np.array(on(network, inputs, unit="h100", operands="bf16")["y"])
    y[-1, -8:] = 0
    report = h.check(network, inputs, against={"y": y})
    assert report.verdict == "wrong" and "the bits of" not in str(report), report


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"unit": "h200"}, "h200.*v100, a100, ada, h100, b200"),
        ({"unit": "v100", "operands": "bf16"}, "v100 does not multiply bf16.*f16"),
        ({"restart": 128}, "needs a unit"),
    ],
)
def test_a_profile_of_a_unit_that_does_not_exist_is_refused(profile, message, tmp_path):
    inputs = factors("f16", 8)
    (tmp_path / "chip.json").write_text(json.dumps(profile))
    with pytest.raises(h.Error, match=message):
        h.check(
            product(inputs), inputs, against={"y": np.zeros((24, 32), "f4")}, profile=tmp_path / "chip.json"
        )
