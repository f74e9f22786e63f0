"""A dump under names of its own, or without its unit axes, is judged as the model's own would be."""

import json

import numpy as np
import pytest

import halfulp as hu
from halfulp.command import main

LAYERS = 3
X = np.float32([[[1, -2, 3, 0.5], [4, 5, -6, 0.25]]])


@pytest.fixture(scope="module")
def network():
    tape = hu.Tape()
    x = tape.input("x", X.shape)
    for layer in range(LAYERS):
        x = tape.name(x * 2, f"model.layers.{layer}.self_attn:0")
        x = tape.name(x + 1, f"model.layers.{layer}.mlp")
    tape.output(tape.output(-x, "logits").sum(), "loss")
    return tape.seal()


def dump(attention="model.layers.{}.self_attn:0", mlp="model.layers.{}.mlp", gradient=None):
    """By NumPy, in which all of it is exact."""
    tensors, x = {}, X
    for layer in range(LAYERS):
        tensors[attention.format(layer)] = x * 2
        tensors[mlp.format(layer)] = x = x * 2 + 1
        if gradient:
            tensors[gradient.format(mlp.format(layer))] = np.full_like(X, -(2 ** (LAYERS - 1 - layer)))
    return tensors | {"logits": -x, "loss": -x.sum()}


@pytest.mark.parametrize(
    "rename",
    [
        {"blk.*.attn_out": "model.layers.*.self_attn:0", "ffn (*)": "model.layers.*.mlp"},
        {"blk.{n}.attn_out": "model.layers.{n}.self_attn:0", "ffn ({})": "model.layers.{}.mlp"},
        {r"blk\.(\d+)\.attn_out": r"model.layers.\1.self_attn:0", r"ffn \((.)\)": r"model.layers.\1.mlp"},
        {f"blk.{n}.attn_out": f"model.layers.{n}.self_attn:0" for n in range(LAYERS)}
        | {f"ffn ({n})": f"model.layers.{n}.mlp" for n in range(LAYERS)},
        # The closer rule wins, wherever it stands.
        {"* (*)": "ffn", "blk.{n}.{_}": "model.layers.{n}.self_attn:0", "ffn (*)": "model.layers.*.mlp"},
    ],
)
def test_values_and_their_gradients_are_renamed(network, rename):
    theirs = dump("blk.{}.attn_out", "ffn ({})", "grad/{}")
    report = hu.check(network, X, theirs, grad="loss", rename=rename)
    assert report.verdict == "exact" and not report.unknown
    assert {each.name for each in report.findings} == dump(gradient="grad/{}").keys()
    theirs["blk.1.attn_out"] = theirs["blk.1.attn_out"] * 1.01
    assert hu.check(network, X, theirs, grad="loss", rename=rename).first_bad == "model.layers.1.self_attn:0"


def test_a_number_loses_its_zeros_and_a_prefix_spares_the_names_that_are_right(network):
    theirs = dump("layers.{}.self_attn:0", "mlp_{:03}")
    report = hu.check(network, X, theirs, rename={"*": "model.*", "mlp_{n:d}": "model.layers.{n}.mlp"})
    assert report.verdict == "exact" and len(report.findings) == len(theirs) and not report.warnings


@pytest.mark.parametrize(
    ("rename", "names"),
    [
        ({"blk.*": "logits"}, '"blk.0" and "blk.1" would both be named "logits"'),
        ({"blk.2": "loss"}, '"blk.2" and "loss" would both be named "loss"'),
    ],
)
def test_two_names_mapped_to_one_are_refused(network, rename, names):
    with pytest.raises(hu.SymbolError, match=names):
        hu.check(network, X, dump("blk.{}"), rename=rename)


def test_a_pattern_that_would_match_for_ever_is_refused(network):
    with pytest.raises(hu.RangeError, match="takes too long"):
        hu.check(network, X, dump("a" * 60 + "{}"), rename={"(.*)*" * 9 + "[!@]": r"\1"})


@pytest.mark.parametrize("rename", [{"blk.{n}": "layers.{m}"}, {"blk.*": "*.*"}, {"blk.(": r"\1"}])
def test_a_rule_that_cannot_work_is_refused(network, rename):
    with pytest.raises(hu.RangeError, match='cannot rename "blk'):
        hu.check(network, X, dump(), rename=rename)


@pytest.mark.parametrize(
    ("rename", "warning"),
    [
        ({"block.*": "model.layers.*.self_attn:0"}, 'Nothing was renamed by "block.*"'),
        ({"block.*": "model.layers.*.self_attn:0", "blk.*": None}, 'Nothing was renamed by "block.*"'),
        ({"blk.*": "model.layers.*.attn"}, '"blk.0" was renamed to "model.layers.0.attn", which the model'),
    ],
)
def test_a_rule_that_goes_astray_is_no_pass(network, rename, warning):
    report = hu.check(network, X, dump("blk.{}"), rename=rename)
    assert report.verdict == "inconclusive" and warning in report.warnings[0]


def test_a_spare_rule_is_only_reported_and_none_leaves_a_tensor_out(network):
    report = hu.check(network, X, dump(), rename={"blk.*": "model.layers.*.mlp"})
    assert report.passed and '"blk.*"' in report.warnings[0]
    report = hu.check(network, X, dump(), rename={"model.*.mlp": "model.*.typo"})
    assert 'Nothing was renamed by "model.*.mlp"' in report.warnings[0]
    report = hu.check(network, X, dump("blk.{}"), rename={"blk.*": None})
    assert report.passed and not report.warnings and len(report.findings) == LAYERS + 2


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("model.layers.1.self_attn", "model.layers.1.self_attn:0"),
        ("layers.2.MLP", "model.layers.2.mlp"),
        ("blk.2.self_attention", "model.layers.2.self_attn:0"),
        ("grad/model.layer.1.mlp", "grad/model.layers.1.mlp"),
        ("model.layers.1.mlp.grad", "grad/model.layers.1.mlp"),
        ("logit", "logits"),
        ("zzz", None),
    ],
)
def test_an_unknown_name_gets_a_suggestion(network, given, meant):
    report = hu.check(network, X, {"loss": dump()["loss"], given: X})
    said = f'Did you mean "{meant}" for "{given}"?' if meant else None
    assert report.unknown == [given]
    assert said in report.warnings[-1] and said in report.text() if said else "mean" not in report.text()


def test_unit_axes_may_be_missing_or_extra(network):
    whole = dump(gradient="grad/{}")
    clean = hu.check(network, X, whole, grad="loss")
    for change in (np.squeeze, lambda each: np.reshape(each, (1, *np.shape(each), 1))):
        theirs = {name: change(each) for name, each in whole.items()}
        assert hu.check(network, X, theirs, grad="loss").json() == clean.json()
        assert hu.check(network, X, theirs, grad="loss", exact_shapes=True).verdict == "wrong"
        assert hu.check(network, X, lambda _, made=theirs: made, grad="loss").verdict == "wrong"


@pytest.mark.parametrize("shape", [(8,), (4, 2), (1, 4, 2), (2, 1, 4), (2, 2, 2)])
def test_no_other_shape_is_taken(network, shape):
    report = hu.check(network, X, {"logits": dump()["logits"].reshape(shape)})
    assert report.verdict == "wrong" and "its shape is" in report["logits"].reason


def test_a_kernel_must_keep_its_unit_axes():
    import torch

    with pytest.raises(AssertionError, match=r"f32\[3\], but the reference gives f32\[3, 1\]"):
        hu.testing.assert_correct(lambda x: x.sum(-1), lambda x: x.sum(-1, keepdim=True), [torch.ones(3, 4)])


def test_the_command_renames_from_a_file_and_finds_the_inputs_in_the_dump(network, tmp_path, capfd):
    network.save(tmp_path / "m.halfulp")
    hu.save_tensors(tmp_path / "d.npz", dump("blk.{}") | {"tokens": X[0], "step": np.int64(3)})
    rules = {"blk.*": "model.layers.*.self_attn:0", "tokens": "x", "step": None}
    (tmp_path / "names.json").write_text("// theirs: ours\r\n" + json.dumps(rules), encoding="utf-16")
    command = ["check", f"{tmp_path}/m.halfulp", "--against", f"{tmp_path}/d.npz", "--json", "--rename"]
    assert main([*command, f"{tmp_path}/names.json"]) == 0
    assert len(json.loads(capfd.readouterr().out)["tensors"]) == 2 * LAYERS + 3
    assert len(hu.check(network, X, tmp_path / "d.npz", rename=tmp_path / "names.json").findings) == 9
    (tmp_path / "list.json").write_text('{"blk.*": ["a"]}')
    assert main([*command, f"{tmp_path}/list.json"]) == 2
    assert 'list.json": expected a string under "blk.*"' in capfd.readouterr().err


def test_a_lone_file_is_renamed_by_its_own_name(network, tmp_path):
    np.save(tmp_path / "attn_out-1.npy", dump()["model.layers.1.self_attn:0"])
    report = hu.check(
        network, X, tmp_path / "attn_out-1.npy", rename={"attn_out-*": "model.layers.*.self_attn:0"}
    )
    assert report.passed and [each.name for each in report.findings] == ["model.layers.1.self_attn:0"]
