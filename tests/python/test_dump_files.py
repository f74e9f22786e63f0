"""Shards, folders of .npy and PyTorch's files give what one safetensors file would."""

import json
import os
import resource
import subprocess
import zipfile

import numpy as np
import pytest
import torch
from program import PROGRAM
from safetensors.numpy import save_file

import halfulp as hu
from halfulp.command import main

X, W = np.float32([[1, -2, 3]]), np.float32([2, 4, -1])
DUMP = {"/fc/Mul_0": X * W, "block.0:0": X * W + 1, "loss": (X * W + 1).sum(keepdims=True)[0]}
DUMP |= {"grad/w": X[0], "grad//fc/Mul_0": np.ones_like(X)}


@pytest.fixture(scope="module")
def network():
    tape = hu.Tape()
    product = tape.name(tape.input("x", X.shape) * tape.parameter("w", W), "/fc/Mul_0")
    tape.output(tape.name(product + 1, "block.0:0").sum(), "loss")
    return tape.seal()


def compared(network, path, **options):
    report = hu.check(network, X, path, grad="loss", **options)
    assert report.verdict == "exact" and not report.unknown, report
    return {each.name for each in report.findings}


def same(got, expected):
    return got.keys() == expected.keys() and all(
        got[name].dtype == each.dtype and np.array_equal(got[name], each) for name, each in expected.items()
    )


def shard(folder, tensors=DUMP, count=3):
    """Returns the path of the index."""
    folder.mkdir(exist_ok=True)
    where = {name: f"model-{at % count + 1:05}-of-{count:05}.safetensors" for at, name in enumerate(tensors)}
    for file in set(where.values()):
        save_file({name: tensors[name] for name in where if where[name] == file}, folder / file)
    (folder / "config.json").write_text("{}")
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": where}))
    return index


def test_shards_are_read_by_their_index_or_their_folder(network, tmp_path):
    index = shard(tmp_path)
    for path in (index, tmp_path):
        assert same(hu.load_tensors(path), DUMP) and compared(network, path) == DUMP.keys()
    assert main(["convert", str(index), str(tmp_path / "one.npz")]) == 0
    assert same(dict(np.load(tmp_path / "one.npz")), DUMP)
    index.unlink()
    assert same(hu.load_tensors(tmp_path), DUMP)


def test_the_links_of_a_download_cache_are_followed(tmp_path):
    shard(tmp_path / "blobs")
    snapshot = tmp_path / "snapshots" / "abc"
    snapshot.mkdir(parents=True)
    for number, file in enumerate(list((tmp_path / "blobs").iterdir())):
        file.rename(file.with_name(f"{number}"))
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    assert same(hu.load_tensors(snapshot), DUMP)
    assert same(hu.load_tensors(snapshot / "model.safetensors.index.json"), DUMP)


def test_the_shards_that_transformers_saves_are_read(tmp_path):
    from transformers import BertConfig, BertModel

    config = BertConfig(vocab_size=16, hidden_size=8, num_hidden_layers=1, num_attention_heads=2)
    module = BertModel(config)
    module.save_pretrained(tmp_path, max_shard_size="50KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    loaded = hu.load_tensors(tmp_path)
    assert np.array_equal(loaded["pooler.dense.weight"], module.pooler.dense.weight.detach())
    assert len(loaded) == len(module.state_dict())


@pytest.mark.parametrize("number", [1, 2, 3])
@pytest.mark.parametrize("has_index", [True, False])
def test_a_missing_shard_is_named(tmp_path, number, has_index):
    index, name = shard(tmp_path), f"model-{number:05}-of-00003.safetensors"
    (tmp_path / name).unlink()
    if not has_index:
        index.unlink()
    with pytest.raises(hu.FileError, match=f'the shard "{name}" is missing'):
        hu.load_tensors(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"extra": "model-00001-of-00003.safetensors"}, '00001-of-00003.safetensors" lacks "extra"'),
        ({"grad/w": "model-00002-of-00003.safetensors"}, '00001-of-00003.safetensors" holds "grad/w"'),
        ({"loss": "../other.safetensors"}, r'"\.\./other.safetensors" is outside'),
        ({"loss": "/other.safetensors"}, '"/other.safetensors" is outside'),
        ({"loss": "model.safetensors.index.json"}, "is not a tensor file|holds"),
        ({"loss": 3}, 'expected a string under "loss"'),
    ],
)
def test_an_index_that_disagrees_with_its_shards_is_refused(tmp_path, change, message):
    index = shard(tmp_path)
    index.write_text(json.dumps({"weight_map": json.loads(index.read_text())["weight_map"] | change}))
    with pytest.raises(hu.FileError, match=message):
        hu.load_tensors(index)


def test_a_folder_that_could_mean_two_things_is_refused(tmp_path):
    index = shard(tmp_path)
    save_file(DUMP, tmp_path / "model.safetensors")
    with pytest.raises(hu.FileError, match="several checkpoints"):
        hu.load_tensors(tmp_path)
    index.unlink()
    with pytest.raises(hu.FileError, match='both "model-00001-of-00003.safetensors" and "model.safetensors"'):
        hu.load_tensors(tmp_path)


def test_no_command_writes_over_a_shard_or_an_array(network, tmp_path, capfd):
    shard(tmp_path / "shards")
    target = tmp_path / "shards" / "model-00002-of-00003.safetensors"
    assert main(["convert", str(tmp_path / "shards"), str(target)]) == 2
    network.save(tmp_path / "m.halfulp")
    np.save(tmp_path / "x.npy", X)
    assert (
        main(["run", f"{tmp_path}/m.halfulp", "--inputs", str(tmp_path), "--out", f"{tmp_path}/x.npy"]) == 2
    )
    assert capfd.readouterr().err.count("would write over the input") == 2
    assert same(hu.load_tensors(tmp_path / "shards"), DUMP)


@pytest.mark.parametrize(
    "spell",
    [
        lambda name: name.replace("//", "/").lstrip("/"),
        lambda name: name.replace("/", "_").replace(":", "_").replace(".", "_"),
        lambda name: name.replace("/", "__"),
        lambda name: name.replace("/", "."),
        lambda name: name.replace("/", "%2F").replace(":", "%3A"),
        lambda name: (f"{name[5:]}.grad" if name.startswith("grad/") else name).replace("/", "-"),
    ],
    ids=["subfolders", "underscores", "double", "dots", "url", "suffix"],
)
def test_a_folder_of_npy_is_read_as_people_name_the_files(network, tmp_path, spell):
    for name, array in DUMP.items():
        path = tmp_path / "dump" / f"{spell(name).lstrip('.')}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, array)
    (tmp_path / "dump" / "._loss.npy").write_bytes(b"\0\5\x16\7")
    (tmp_path / "dump" / "notes.txt").write_text("step 3")
    (tmp_path / "dump" / "again").symlink_to(".")
    assert compared(network, tmp_path / "dump") == DUMP.keys()
    np.save(tmp_path / "dump" / "x.npy", X)
    network.save(tmp_path / "m.halfulp")
    assert main(["check", f"{tmp_path}/m.halfulp", "--against", f"{tmp_path}/dump", "--grad", "loss"]) == 0


def test_files_are_renamed_and_two_for_one_tensor_are_refused(network, tmp_path):
    np.save(tmp_path / "weight_grad.npy", DUMP["grad/w"])
    np.save(tmp_path / "output_0.npy", DUMP["loss"])
    assert compared(network, tmp_path, rename={"weight": "w"}) == {"loss", "grad/w"}
    np.save(tmp_path / "grad_w.npy", DUMP["grad/w"])
    with pytest.raises(hu.SymbolError, match='"grad_w" and "weight_grad" would both be named "grad/w"'):
        compared(network, tmp_path, rename={"weight": "w"})


def test_more_files_than_descriptors_are_read(tmp_path):
    for number in range(1500):
        np.save(tmp_path / f"t{number}.npy", np.int32(number))
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        loaded = hu.load_tensors(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert same(loaded, {f"t{number}": np.int32(number) for number in range(1500)})


def test_a_damaged_array_is_named(tmp_path):
    np.save(tmp_path / "a.npy", X)
    os.truncate(tmp_path / "a.npy", 130)
    with pytest.raises(hu.FileError, match='a.npy": the array is truncated'):
        hu.load_tensors(tmp_path)


def rewrite(path, change=lambda name, content: content, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression, compresslevel=0) as archive:
        for name, content in records.items():
            archive.writestr(name, change(name, content))


def as_if_on_a_gpu(name, content):
    if not name.endswith("data.pkl"):
        return content
    assert b"X\3\0\0\0cpu" in content
    return content.replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:1")


@pytest.mark.parametrize("ballast", [0, 17 << 20], ids=["read", "mapped"])
@pytest.mark.parametrize("form", ["plain", "gpu", "compressed", "legacy"])
def test_a_pytorch_file_gives_its_tensors(tmp_path, form, ballast):
    path, base = tmp_path / "dump.bin", torch.arange(24.0).reshape(4, 6)
    tensors = {
        "base": base,
        "view": base.T[1:, 2:],
        "repeated": base[1].expand(3, 6),
        "weight": torch.nn.Parameter(base.bfloat16()),
        "flags": base > 7,
        "scalar": torch.tensor(7),
        "empty": base[:0],
        "ballast": torch.ones(ballast, dtype=torch.uint8),
    }
    torch.save(tensors | {"note": "text"}, path, _use_new_zipfile_serialization=form != "legacy")
    if form == "gpu":
        rewrite(path, as_if_on_a_gpu)
    if form == "compressed":
        rewrite(path, compression=zipfile.ZIP_DEFLATED)
    assert same(hu.load_tensors(path), {name: hu.array(each) for name, each in tensors.items()})


def test_nested_tensors_have_the_names_of_a_capture(network, tmp_path):
    given = {name: torch.from_numpy(each) for name, each in DUMP.items()}
    nested = {"block": {"0": (given["block.0:0"], None)}, "grad": {"w": given["grad/w"]}, "loss": -6.0}
    torch.save(nested, tmp_path / "dump.pt")
    assert compared(network, tmp_path / "dump.pt") == {"block.0:0", "grad/w", "loss"}
    torch.save({"a": (None, [given["loss"]], {"key": given["loss"]})}, tmp_path / "deep.pt")
    assert list(hu.load_tensors(tmp_path / "deep.pt")) == ["a:1.0", "a:2.key"]
    torch.save((torch.from_numpy(X),), tmp_path / "in.pth")
    network.save(tmp_path / "m.halfulp")
    files = ["--inputs", f"{tmp_path}/in.pth", "--against", f"{tmp_path}/dump.pt"]
    assert main(["check", f"{tmp_path}/m.halfulp", *files, "--grad", "loss"]) == 0
    torch.save({"a:b": given["loss"], "a": {"b": given["loss"]}}, tmp_path / "twice.pt")
    with pytest.raises(hu.FileError, match="twice.pt.*both be named 'a:b'"):
        hu.load_tensors(tmp_path / "twice.pt")


def test_a_folder_of_pytorch_files_is_read(network, tmp_path):
    torch.save((torch.from_numpy(DUMP["block.0:0"]), None), tmp_path / "block.0.pt")
    torch.save(torch.from_numpy(DUMP["grad/w"]), tmp_path / "grad_w.pt")
    torch.save({"loss": torch.from_numpy(DUMP["loss"])}, tmp_path / "results.pt")
    assert compared(network, tmp_path) == {"block.0:0", "grad/w", "loss"}
    assert compared(network, tmp_path / "grad_w.pt") == {"grad/w"}


@pytest.mark.parametrize("form", ["pt", "shards", "npy"])
def test_a_capture_is_judged_alike_from_any_file(tmp_path, form):
    torch.manual_seed(0)
    module, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GRU(4, 2)), torch.randn(3, 1, 4)
    options = {"grad": "output_0", "cotangent": torch.ones(3, 1, 2)}
    captured, path = hu.capture(module, x, **options), tmp_path / "capture"
    if form == "pt":
        torch.save(captured, path)
    elif form == "shards":
        shard(path, {name: each.numpy() for name, each in captured.items()})
    else:
        path.mkdir()
        for name, each in captured.items():
            np.save(path / f"{name.replace('/', '_')}.npy", each.squeeze())
    report = hu.check(module, x, path, **options)
    assert report.passed and report.json() == hu.check(module, x, captured, **options).json()


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_file_that_needs_code_is_refused_and_none_is_run(tmp_path, capfd):
    torch.save({"x": MakesAFolder(str(tmp_path / "made"))}, tmp_path / "code.pt")
    torch.save(torch.nn.Linear(2, 2), tmp_path / "module.pt")
    torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), tmp_path / "script.pt")
    for name, cause in {"code": "mkdir", "module": "linear.Linear", "script": "TorchScript"}.items():
        with pytest.raises(hu.FileError, match=f'{name}.pt".*{cause}') as raised:
            hu.load_tensors(tmp_path / f"{name}.pt")
        assert "needs code to load" in str(raised.value) and "\n" not in str(raised.value)
    assert main(["diff", f"{tmp_path}/code.pt", f"{tmp_path}/code.pt"]) == 2
    assert "needs code to load" in capfd.readouterr().err and not (tmp_path / "made").exists()


def test_the_native_program_says_who_reads_pytorch_files(tmp_path):
    torch.save({"x": torch.ones(1)}, tmp_path / "a.pt")
    run = subprocess.run([PROGRAM, "diff", "a.pt", "a.pt"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 2 and "the halfulp command of the Python package" in run.stderr
