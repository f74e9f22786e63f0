"""Tensor files as other programs write and read them, damaged files, and the limits."""

import io
import json
import os
import resource
import struct
import zipfile
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors
from safetensors.numpy import load_file, save_file

RUN = ("run", "model.onnx", "--inputs", "inputs.npz")
NUMPY_DTYPES = ["f8", "f4", "f2", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
# A refusal must come before the work that it refuses.
TIGHT = {resource.RLIMIT_AS: 1 << 30, resource.RLIMIT_CPU: 5}


def arrays():
    random = np.random.default_rng(1)
    every = {
        dtype: random.uniform(-100 * (dtype[0] in "fi"), 2, (2, 3, 5)).astype(dtype) for dtype in NUMPY_DTYPES
    }
    return every | {"scalar": np.array(2.5), "empty": np.zeros((0, 3), "f4"), "grad/é 1": np.arange(3)}


def assert_same(got, expected):
    assert sorted(got) == sorted(expected)
    for name, value in expected.items():
        np.testing.assert_array_equal(got[name], value, strict=True)


def raw_safetensors(header, data=b"", padding=0):
    text = json.dumps(header).encode()
    text += b" " * ((padding - len(text)) % 8)
    return struct.pack("<Q", len(text)) + text + data


def test_numpy_and_safetensors_read_what_each_other_wrote(halfulp, tmp_path):
    save_file(arrays(), tmp_path / "a.safetensors")
    halfulp("convert", "a.safetensors", "b.npz")
    assert zipfile.ZipFile(tmp_path / "b.npz").testzip() is None
    assert_same(np.load(tmp_path / "b.npz"), arrays())
    halfulp("convert", "b.npz", "c.safetensors")
    assert_same(load_file(tmp_path / "c.safetensors"), arrays())


def test_an_archive_may_be_empty_or_hold_more_than_65535_arrays(halfulp, tmp_path):
    for count in [0, 65540]:
        header = {str(i): {"dtype": "U8", "shape": [], "data_offsets": [i, i + 1]} for i in range(count)}
        (tmp_path / "a").write_bytes(raw_safetensors(header, bytes(count)))
        halfulp("convert", "a", "b.npz")
        assert len(np.load(tmp_path / "b.npz").files) == count
        halfulp("diff", "a", "b.npz")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("byte_order", ["<", ">"])
def test_npz_loads_in_any_layout(halfulp, tmp_path, save, order, byte_order):
    stored = {name: a.astype(a.dtype.newbyteorder(byte_order), order=order) for name, a in arrays().items()}
    save(tmp_path / "a.npz", **stored)
    halfulp("convert", "a.npz", "b.safetensors")
    assert_same(load_file(tmp_path / "b.safetensors"), arrays())


def test_later_npy_versions_and_an_archivers_extra_files_load(halfulp, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for version in [2, 3]:
            with archive.open(f"v{version}.npy", "w") as entry:
                np.lib.format.write_array(entry, np.arange(3), (version, 0))
        archive.writestr("__MACOSX/._v2.npy", "attributes")
        archive.writestr(".DS_Store", "")
    halfulp("convert", "a.npz", "b.safetensors")
    assert_same(load_file(tmp_path / "b.safetensors"), {"v2": np.arange(3), "v3": np.arange(3)})


@pytest.mark.parametrize("padding", [1, 2, 4])
def test_unaligned_safetensors_load(halfulp, tmp_path, padding):
    expected = {"byte": np.uint8([7]), "wide": np.float64([0.1, -3])}
    header = {
        "byte": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]},
        "wide": {"dtype": "F64", "shape": [2], "data_offsets": [1, 17]},
    }
    (tmp_path / "a").write_bytes(raw_safetensors(header, b"\7" + expected["wide"].tobytes(), padding))
    halfulp("convert", "a", "b.npz")
    assert_same(np.load(tmp_path / "b.npz"), expected)


@pytest.mark.parametrize(
    ("code", "dtype"),
    [("BF16", ml_dtypes.bfloat16), ("F8_E4M3", ml_dtypes.float8_e4m3fn), ("F8_E5M2", ml_dtypes.float8_e5m2)],
)
def test_narrow_floats_have_the_values_that_ml_dtypes_gives_them(halfulp, onnx_model, tmp_path, code, dtype):
    values = np.float32([0.3, -200, 0.004]).astype(dtype)
    header = {"x": {"dtype": code, "shape": [3], "data_offsets": [0, values.nbytes]}}
    (tmp_path / "a").write_bytes(raw_safetensors(header, values.tobytes()))
    halfulp(
        "run", onnx_model("g (float[3] x) => (float[3] y) { y = Identity(x) }"), "--inputs", "a", "--out", "y"
    )
    assert_same(load_file(tmp_path / "y"), {"y": values.astype(np.float32)})
    halfulp("convert", "a", "b.safetensors")
    ((_, written),) = safetensors.deserialize((tmp_path / "b.safetensors").read_bytes())
    assert (written["dtype"], written["data"]) == (code, values.tobytes())
    if code == "BF16":
        np.savez(tmp_path / "c.npz", x=values)
        halfulp("diff", "a", "c.npz")
    else:
        assert "write safetensors" in halfulp("convert", "a", "c.npz", status=2).stderr


def test_names_and_extensions_do_not_decide_what_a_file_is(halfulp, quadratic, tmp_path):
    expected = halfulp(*RUN).stdout
    (tmp_path / "mes données").mkdir()
    (tmp_path / "model.onnx").rename(tmp_path / "mes données/Modèle 1.ONNX")
    halfulp("convert", "inputs.npz", "ENTRÉES.NPZ")
    assert zipfile.is_zipfile(tmp_path / "ENTRÉES.NPZ")
    halfulp("convert", "mes données/Modèle 1.ONNX", "A.HALFULP", "--inputs", "ENTRÉES.NPZ")
    (tmp_path / "A.HALFULP").rename(tmp_path / "really halfulp.onnx")
    (tmp_path / "inputs.npz").rename(tmp_path / "really npz.safetensors")
    assert halfulp("run", "really halfulp.onnx", "--inputs", "really npz.safetensors").stdout == expected


def test_tensors_without_names_go_by_position(halfulp, quadratic, tmp_path):
    expected = halfulp(*RUN).stdout
    inputs = list(np.load(tmp_path / "inputs.npz").values())
    np.savez(tmp_path / "inputs.npz", *inputs)
    assert halfulp(*RUN).stdout == expected

    folder = tmp_path / "test_data_set_0"
    folder.mkdir()
    for i, (name, value) in enumerate(zip(["", "an old name"], inputs, strict=True)):
        onnx.save_tensor(onnx.numpy_helper.from_array(value, name), folder / f"input_{i}.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(inputs[0], "y"), folder / "output_0.pb")
    assert halfulp("run", "model.onnx", "--inputs", folder).stdout == expected
    assert halfulp("run", ".", "--inputs", ".").stdout == expected
    halfulp("convert", folder, "all.npz")
    assert sorted(np.load(tmp_path / "all.npz")) == ["an old name", "input_0", "y"]


def test_inputs_are_converted_when_that_is_exact(halfulp, quadratic, tmp_path):
    expected = halfulp(*RUN).stdout
    x = np.float64([[1, 2, 3], [4, 5, 6]])
    np.savez(tmp_path / "inputs.npz", x=x, shift=np.int32([1, -1]))
    assert halfulp(*RUN).stdout == expected
    x[1, 2] += 1e-9
    np.savez(tmp_path / "inputs.npz", x=x, shift=np.int32([1, -1]))
    message = halfulp(*RUN, status=2).stderr
    assert "[1, 2] = 6.000000001" in message
    assert "--round-inputs" in message
    assert halfulp(*RUN, "--round-inputs").stdout == expected


def assert_refused(halfulp, tmp_path, cause, *arguments, caps=TIGHT):
    """Exit 2 with the cause, and neither a changed nor a new file."""
    (tmp_path / "older.safetensors").write_text("older")
    before = sorted(tmp_path.iterdir())
    done = halfulp(*arguments, "--threads", 1, "--out", "older.safetensors", status=2, caps=caps)
    assert cause in done.stderr
    assert (tmp_path / "older.safetensors").read_text() == "older"
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize("name", ["model.onnx", "model.halfulp", "inputs.npz", "inputs.safetensors"])
@pytest.mark.parametrize("cause", ["truncated", "Git LFS pointer", "empty"])
def test_a_file_that_did_not_arrive_whole_is_refused(halfulp, quadratic, tmp_path, name, cause):
    halfulp("convert", "model.onnx", "model.halfulp", "--dim", "batch=2")
    halfulp("convert", "inputs.npz", "inputs.safetensors")
    whole = (tmp_path / name).read_bytes()
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
    (tmp_path / name).write_bytes({"truncated": whole[:-40], "Git LFS pointer": pointer, "empty": b""}[cause])
    model, inputs = (name, "inputs.npz") if name.startswith("model") else ("model.onnx", name)
    assert_refused(halfulp, tmp_path, cause, "run", model, "--inputs", inputs)


def test_a_cyclic_graph_is_refused(halfulp, onnx_model, tmp_path):
    assert_refused(
        halfulp, tmp_path, "cycle", "run", onnx_model("g () => (float a) { a = Neg(b)  b = Neg(a) }")
    )


@pytest.mark.parametrize(("extent", "cause"), [(1 << 20, "elements"), (1 << 17, "memory limit")])
def test_a_tensor_of_terabytes_is_refused(halfulp, onnx_model, tmp_path, extent, cause):
    model = onnx_model(f"""g () => (float[?, ?] y) <float w = {{1}}, int64[2] s = {{{extent}, {extent}}}> {{
        wide = Expand(w, s)  y = Concat<axis = 0>(wide, wide) }}""")
    assert_refused(halfulp, tmp_path, cause, "run", model)


def test_a_header_that_claims_terabytes_is_refused(halfulp, quadratic, tmp_path):
    header = {"x": {"dtype": "F64", "shape": [1 << 35], "data_offsets": [0, 1 << 38]}}
    (tmp_path / "a").write_bytes(raw_safetensors(header))
    assert_refused(halfulp, tmp_path, "truncated", "run", "model.onnx", "--inputs", "a")
    array = io.BytesIO()
    np.lib.format.write_array_header_1_0(array, {"descr": "<f8", "fortran_order": False, "shape": (1 << 35,)})
    with zipfile.ZipFile(tmp_path / "inputs.npz", "w") as archive:
        archive.writestr("x.npy", array.getvalue())
    assert_refused(halfulp, tmp_path, "truncated", *RUN)


def test_arrays_of_objects_are_refused_by_name(halfulp, quadratic, tmp_path):
    np.savez(tmp_path / "inputs.npz", x=np.array([{}]))
    assert_refused(halfulp, tmp_path, 'array "x.npy": the NumPy dtype "O"', *RUN)


def test_a_full_disk_is_refused(halfulp, quadratic, tmp_path):
    assert_refused(halfulp, tmp_path, "cannot write", *RUN, caps={resource.RLIMIT_FSIZE: 100})
    assert "No space left" in halfulp(*RUN, "--out", "/dev/full", status=2).stderr
    with open("/dev/full", "w") as full:
        assert "standard output" in halfulp(*RUN, stdout=full, status=2).stderr


@pytest.mark.parametrize("limit", ["rank=1", "elements=5", "nodes=3", "header=100", "memory=1"])
def test_each_limit_can_be_lowered_and_raised(halfulp, quadratic, tmp_path, limit):
    halfulp("convert", "model.onnx", "model.halfulp", "--dim", "batch=2")
    run = ("run", "model.halfulp", "--inputs", "inputs.npz", "--limit")
    assert_refused(halfulp, tmp_path, "limit", *run, limit)
    halfulp(*run, limit + "G" if limit.startswith("memory") else limit + "M")


def test_an_archive_is_the_same_in_any_time_zone_and_through_a_pipe(halfulp, tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", **{"é": np.arange(100_000.0), "empty": np.zeros((0, 2))})
    monkeypatch.setenv("TZ", "AAA-13")
    halfulp("convert", "a.npz", "b.npz")
    monkeypatch.setenv("TZ", "BBB11")
    os.mkfifo(tmp_path / "pipe.npz")
    with ThreadPoolExecutor() as pool:
        piped = pool.submit((tmp_path / "pipe.npz").read_bytes)
        halfulp("convert", "a.npz", "pipe.npz")
    assert piped.result() == (tmp_path / "b.npz").read_bytes()
    assert {each.date_time for each in zipfile.ZipFile(tmp_path / "b.npz").infolist()} == {
        (1980, 1, 1, 12, 0, 0)
    }
    assert_same(np.load(tmp_path / "b.npz"), dict(np.load(tmp_path / "a.npz")))


def test_a_table_is_aligned_as_a_terminal_shows_its_names(halfulp, tmp_path):
    names = {"重み": 4, "e\u0301": 1, "plain": 5}  # and the columns that each takes
    np.savez(tmp_path / "a.npz", **dict.fromkeys(names, 1))
    np.savez(tmp_path / "b.npz", **dict.fromkeys(names, 2))
    lines = halfulp("diff", "a.npz", "b.npz", status=1).stdout
    for name, width in names.items():
        assert f"{name}{' ' * (7 - width)}1 of 1" in lines
