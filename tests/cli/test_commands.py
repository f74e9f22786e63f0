"""run, describe, convert, diff and verify."""

import hashlib
import json
import os
import pty
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

RUN = ("run", "model.onnx", "--inputs", "inputs.npz")
# Of the `quadratic` model, worked out by hand.
EXPECTED = {
    "y": [[5, -2], [11, -2]],
    "loss": 154,
    "grad/w": [[98, -20], [130, -28], [162, -36]],
    "grad/x": [[10, -4, 14], [22, -4, 26]],
}


def as_lists(tensors):
    return {name: value.tolist() for name, value in tensors.items()}


def names_in(done):
    return [result["name"] for result in json.loads(done.stdout)["results"]]


@pytest.mark.parametrize("route", ["scan", "recorded"])
@pytest.mark.parametrize("numerics", ["exact", "ideal", "fast", "emulated"])
def test_run_writes_the_outputs_and_gradients(halfulp, quadratic, tmp_path, route, numerics):
    halfulp(*RUN, "--grad", "loss", "--route", route, "--numerics", numerics, "--out", "out.safetensors")
    assert as_lists(load_file(tmp_path / "out.safetensors")) == EXPECTED
    with safe_open(tmp_path / "out.safetensors", "np") as file:
        assert file.metadata() == {"halfulp.contract": "2", "halfulp.numerics": numerics}


def test_run_prints_each_results_type_values_and_digest(halfulp, quadratic):
    digest = hashlib.sha256(np.float32(EXPECTED["y"]).tobytes()).hexdigest()
    done = halfulp(*RUN)
    assert " ".join(done.stdout.splitlines()[0].split()) == f"y f32[2, 2] {digest} {{5, -2, 11, -2}}"
    assert done.stderr == ""
    report = json.loads(halfulp(*RUN, "--json", "--repeat", 3).stdout)
    assert report["results"][0] == {
        "name": "y", "dtype": "f32", "shape": [2, 2], "sha256": digest, "values": [5, -2, 11, -2],
    }  # fmt: skip
    assert report["repeat"] == 3
    assert 0 < report["seconds"]["fastest"] <= report["seconds"]["median"] < report["seconds"]["total"]


def test_run_gives_the_values_and_gradients_asked_for(halfulp, quadratic, tmp_path):
    kept = halfulp(
        "run", "--keep", "product", "model.onnx", "--keep", "y", "--inputs", "inputs.npz", "--json"
    )
    assert names_in(kept) == ["y", "loss", "product"]
    assert names_in(halfulp(*RUN, "--keep-all", "--json")) == ["y", "loss", "product", "offset", "squares"]
    halfulp(*RUN, "--grad", "loss", "--wrt", "product", "--out", "out.npz")
    assert as_lists(np.load(tmp_path / "out.npz")) == {
        "y": EXPECTED["y"], "loss": 154, "grad/product": [[10, -4], [22, -4]],
    }  # fmt: skip


def test_a_cotangent_seeds_an_output_that_is_not_a_scalar(halfulp, quadratic, tmp_path):
    np.save(tmp_path / "seed.npy", np.float32([[1, 0], [0, 2]]))
    for seed, expected in [("ones", [[1, 1, 0], [1, 1, 0]]), ("seed.npy", [[1, 0, 1], [0, 2, -2]])]:
        halfulp(*RUN, "--grad", "y", "--cotangent", seed, "--out", "out.npz")
        assert np.load(tmp_path / "out.npz")["grad/x"].tolist() == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "choose a command"),
        (("frobnicate",), "frobnicate"),
        (("run",), "MODEL"),
        (("run", "absent.onnx"), '"absent.onnx": No such file'),
        (("run", "inputs.npz"), "not a model"),
        (("run", "model.onnx"), '"x" f32[batch, 3], "shift" i64[2]'),
        (("run", "model.onnx", "--inputs", "model.onnx"), "not a tensor file"),
        ((*RUN, "--bogus"), "--bogus"),
        ((*RUN, "--out", ""), "--out"),
        ((*RUN, "--out", "no/such/folder"), "No such file"),
        ((*RUN, "--out", "model.onnx"), "not a model"),
        ((*RUN, "--out", "."), "directory"),
        ((*RUN, "--threads", "-1"), "--threads"),
        ((*RUN, "--repeat", "0"), "--repeat"),
        ((*RUN, "--numerics", "sloppy"), "exact|ideal|fast"),
        ((*RUN, "--arithmetic", "order=lanes"), "--numerics emulated"),
        ((*RUN, "--keep", "hidden"), '"hidden"'),
        ((*RUN, "--grad", "y"), "--cotangent ones"),
        ((*RUN, "--grad", "loss", "--wrt", "shift"), "no gradient"),
        ((*RUN, "--wrt", "x"), "need --grad"),
        ((*RUN, "--dim", "batch"), "NAME=N"),
        ((*RUN, "--limit", "size=1"), "unknown limit"),
        ((*RUN, "--numerics", "fast", "--manifest", "m.json"), "no particular bits"),
        (("convert", "model.onnx", "model.txt"), ".halfulp"),
        (("convert", "model.onnx", "model.halfulp"), '"batch" (--inputs FILE, --dim NAME=N)'),
        (("verify", "inputs.npz"), "not valid JSON"),
    ],
)
def test_misuse_exits_with_2_and_names_the_cause(halfulp, quadratic, arguments, cause):
    done = halfulp(*arguments, status=2)
    assert cause in done.stderr
    assert done.stdout == ""


def test_help_goes_to_standard_output(halfulp):
    assert "describe" in halfulp("--help").stdout
    assert "--route scan|recorded" in halfulp("run", "--help").stdout


def test_misnamed_and_misshapen_inputs_are_named(halfulp, quadratic, tmp_path):
    good = dict(np.load(tmp_path / "inputs.npz"))
    for inputs, causes in [
        ({"X": good["x"], "shift": good["shift"]}, ['missing input "x"', 'no input "X"']),
        ({**good, "extra": good["x"]}, ['no input "extra"', '"x", "shift"']),
        ({**good, "x": good["x"].T}, ['"x"', "[3, 2]"]),
    ]:
        np.savez(tmp_path / "inputs.npz", **inputs)
        message = halfulp(*RUN, status=2).stderr
        assert all(cause in message for cause in causes), message


def test_the_conventions_and_the_trap_are_flags(halfulp, onnx_model, tmp_path):
    onnx_model("""g (float[2] x) => (float[2] a, float[2] b) <float zero = {0}> {
        a = Abs(x)  root = Sqrt(x)  positive = Greater(x, zero)  b = Where(positive, root, x) }""")
    np.savez(tmp_path / "inputs.npz", x=np.float32([0, -1]))

    def gradient(of, *flags):
        done = halfulp(*RUN, "--grad", of, "--wrt", "x", "--cotangent", "ones", "--json", *flags)
        return json.loads(done.stdout)["results"][-1]["values"]

    assert gradient("a") == [0, -1]
    assert gradient("a", "--kinks", "jax") == [1, -1]
    assert gradient("b") == ["nan", "nan"]
    assert gradient("b", "--zero-annihilates") == [1, 1]
    assert "sqrt" in halfulp(*RUN, "--trap", status=1).stderr.lower()
    halfulp("convert", "model.onnx", "model.halfulp")
    refused = halfulp("run", "model.halfulp", "--inputs", "inputs.npz", "--kinks", "jax", status=2)
    assert "other conventions" in refused.stderr


def test_what_ideal_cannot_settle_exits_with_3_and_its_enclosure(halfulp, onnx_model, tmp_path):
    onnx_model("g (float[2] x) => (float[2] y) { l = Log(x)  e = Exp(l)  y = Floor(e) }")
    np.savez(tmp_path / "inputs.npz", x=np.float32([2.5, 3]))
    done = halfulp(*RUN, "--numerics", "ideal", "--max-bits", 256, "--out", "out.npz", status=3)
    assert "y: 1 of 2 elements are uncertified\n  [1] lies in [2, 3]" in done.stdout
    out = np.load(tmp_path / "out.npz")
    assert out["uncertified/y"].tolist() == [False, True]
    assert (out["y"][0], out["lower/y"][1], out["upper/y"][1]) == (2, 2, 3)


def test_progress_shows_on_a_terminal_only(halfulp, quadratic):
    reader, terminal = pty.openpty()
    os.set_blocking(reader, False)
    # The bar waits half a second, so the count of runs grows until the work lasts longer than that.
    repeat, seconds = 100, 0
    while seconds < 0.6:
        report = json.loads(halfulp(*RUN, "--json", "--repeat", repeat, stderr=terminal).stdout)
        seconds = report["seconds"]["total"]
        repeat = int(repeat * 0.7 / seconds)
    assert b"\rrunning [" in os.read(reader, 4096)
    assert halfulp(*RUN, "--repeat", repeat).stderr == ""


def test_describe_needs_no_inputs(halfulp, quadratic):
    text = " ".join(halfulp("describe", "model.onnx").stdout.split())
    for part in ["x f32[batch, 3]", 'extent of 1 for "batch"', "y f32[1, 2]", "6 elements, 24 B", "matmul 1"]:
        assert part in text
    report = json.loads(halfulp("describe", "model.onnx", "--dim", "batch=1000", "--json").stdout)
    assert report["outputs"][0] == {"name": "y", "dtype": "f32", "shape": [1000, 2]}
    assert report["nodes"] == sum(report["operations"].values())
    assert 2 * 8000 <= report["peak_bytes"] <= 3 * 8000 + 8


def test_describe_gives_what_it_can_when_an_input_decides_a_shape(halfulp, onnx_model):
    done = halfulp(
        "describe", onnx_model("g (float[6] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }")
    )
    assert done.stdout.split() == ["inputs", "x", "f32[6]", "s", "i64[2]", "outputs", "y"]
    assert "--inputs" in done.stderr


def test_a_hostile_name_stays_text(halfulp, onnx_model, tmp_path):
    name = 'a"];\n\x1b[2J\\N&lt;é'
    model = onnx.load(tmp_path / onnx_model("g () => (float y) <float w = {2}> { y = Neg(w) }"))
    model.graph.node[0].output[0] = model.graph.output[0].name = name
    onnx.save(model, tmp_path / "model.onnx")
    assert (
        r'[label="a\"];\\x0a\\x1b[2J\\N&amp;lt;é\nneg\nf32[]"'
        in halfulp("describe", "model.onnx", "--dot").stdout
    )
    for command in ["run", "describe"]:
        assert r"\x0a\x1b[2J" in halfulp(command, "model.onnx").stdout
    assert names_in(halfulp("run", "model.onnx", "--json")) == [name]


def test_a_converted_model_gives_the_same_bits_and_is_valid_safetensors(halfulp, quadratic, tmp_path):
    halfulp("convert", "model.onnx", "model.halfulp", "--dim", "batch=2")
    halfulp("convert", "model.halfulp", "again.onnx")
    expected = halfulp(*RUN, "--grad", "loss").stdout
    for model in ["model.halfulp", "again.onnx"]:
        assert halfulp("run", model, "--inputs", "inputs.npz", "--grad", "loss").stdout == expected
    with safe_open(tmp_path / "model.halfulp", "np") as file:
        assert file.get_tensor("w").tolist() == [[1, 0], [0, 1], [1, -1]]
        assert json.loads(file.metadata()["halfulp.graph"])["outputs"] == ["y", "loss"]
    halfulp("convert", "model.onnx", "weights.npz", "--dim", "batch=2")
    assert as_lists(np.load(tmp_path / "weights.npz")) == {"w": [[1, 0], [0, 1], [1, -1]]}


def test_a_gradient_graph_runs_in_onnxruntime(halfulp, quadratic, tmp_path):
    halfulp("convert", "model.onnx", "gradients.onnx", "--inputs", "inputs.npz", "--grad", "loss")
    session = onnxruntime.InferenceSession(tmp_path / "gradients.onnx")
    results = session.run(list(EXPECTED), dict(np.load(tmp_path / "inputs.npz")))
    assert [result.tolist() for result in results] == list(EXPECTED.values())


def test_an_input_that_decided_a_shape_stays_fixed_in_the_converted_model(halfulp, onnx_model, tmp_path):
    onnx_model("g (float[6] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }")
    np.savez(tmp_path / "inputs.npz", x=np.zeros(6, np.float32), s=[2, 3])
    halfulp("convert", "model.onnx", "model.halfulp", "--inputs", "inputs.npz")
    assert "f32[2, 3]" in halfulp("run", "model.halfulp", "--inputs", "inputs.npz").stdout
    np.savez(tmp_path / "inputs.npz", x=np.zeros(6, np.float32), s=[3, 2])
    assert '"s" is fixed' in halfulp("run", "model.halfulp", "--inputs", "inputs.npz", status=2).stderr


def test_diff_compares_bits_but_for_nans(halfulp, tmp_path):
    def floats(*bits):
        return np.uint32(bits).view(np.float32)

    pairs = {
        "nans": (floats(0x7FC00000), floats(0xFFC00123)),
        "zeros": (floats(0), floats(0x80000000)),
        "across_zero": (floats(5, 2, 7), floats(6, 0x80000003, 7)),
        "lone_nan": (np.float16([1, 1]), np.float16([1, np.nan])),
        "extremes": (np.float64([-np.inf]), np.float64([np.inf])),
        "integers": (np.int8([-128]), np.int8([127])),
        "wider": (np.float32([0.1]), np.float64([0.1])),
        "shape": (np.zeros((1, 2)), np.zeros(2)),
    }
    save_file({name: pair[0] for name, pair in pairs.items()} | {"alone": floats(1)}, tmp_path / "a")
    np.savez(tmp_path / "b.npz", **{name: pair[1] for name, pair in pairs.items()})
    report = json.loads(halfulp("diff", "a", "b.npz", "--json", status=1).stdout)
    assert {entry["name"]: (entry["status"], entry.get("max_ulp")) for entry in report["tensors"]} == {
        "nans": ("same", 0),
        "zeros": ("different", 0),
        "across_zero": ("different", 5),
        "lone_nan": ("different", 0),
        "extremes": ("different", 2 * 0x7FF0000000000000),
        "integers": ("different", 255),
        "wider": ("dtype", 0),
        "shape": ("shape", None),
        "alone": ("only_a", None),
    }
    assert (
        "2 of 3 elements differ, by at most 5 ULP; at [1]" in halfulp("diff", "a", "b.npz", status=1).stdout
    )
    save_file({"nans": pairs["nans"][1]}, tmp_path / "c")
    halfulp("diff", "a", "c", status=1)
    halfulp("diff", "a", "c", "--common")


@pytest.fixture
def manifest(halfulp, quadratic, tmp_path):
    halfulp(*RUN, "--grad", "loss", "--keep-all", "--manifest", "manifest.json")
    return tmp_path / "manifest.json"


def test_a_manifest_replays_from_another_folder_on_other_kernels(halfulp, manifest, tmp_path):
    (tmp_path / "autre côté").mkdir()
    for name in ["model.onnx", "inputs.npz", "manifest.json"]:
        shutil.move(tmp_path / name, tmp_path / "autre côté")
    done = halfulp("verify", "autre côté/manifest.json", "--kernels", "spec", "--threads", 1)
    assert done.stdout == "verified: all 10 tensors have the recorded bits\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_survives_a_windows_editor(halfulp, manifest, encoding):
    manifest.write_text(manifest.read_text(), encoding=encoding, newline="\r\n")
    halfulp("verify", manifest)


def test_verify_names_the_first_tensor_that_differs(halfulp, manifest, tmp_path):
    np.savez(tmp_path / "other.npz", **{**np.load(tmp_path / "inputs.npz"), "shift": [1, 1]})
    done = halfulp("verify", manifest, "--inputs", "other.npz", status=1)
    assert 'first difference: "shift", among the inputs' in done.stdout

    recorded = json.loads(manifest.read_text())
    for result in recorded["results"]:
        if result["name"] in ("loss", "product"):
            result["sha256"] = "0" * 64
    manifest.write_text(json.dumps(recorded))
    report = json.loads(halfulp("verify", manifest, "--json", status=1).stdout)
    assert (report["first_difference"], report["differences"]) == ("product", ["product", "loss"])

    manifest.write_text(json.dumps({**recorded, "halfulp_manifest": 2}))
    assert "manifest version 2" in halfulp("verify", manifest, status=2).stderr


def test_verify_notices_another_model_file(halfulp, manifest, tmp_path):
    model = onnx.load(tmp_path / "model.onnx")
    model.doc_string = "edited"
    onnx.save(model, tmp_path / "model.onnx")
    assert "the model file differs" in halfulp("verify", manifest, status=1).stdout
