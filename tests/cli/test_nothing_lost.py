"""No command writes over an input or another output, mixes two in a stream, or reads a file that changes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from program import PROGRAM
from safetensors.numpy import load, load_file, save_file

RUN = "run model.onnx --inputs inputs.npz"
CHECK = "check model.onnx --inputs inputs.npz --against dump.npz"
STUDY = "study model.onnx --inputs inputs.npz --arithmetic operands=bf16"
NATIVE = [PROGRAM]
PYTHON = [sys.executable, "-m", "halfulp"]
WITH_PACKAGE = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


@pytest.fixture
def files(halfulp, quadratic, tmp_path):
    np.savez(tmp_path / "dump.npz", y=np.zeros((2, 2), "f4"))
    np.save(tmp_path / "seed.npy", np.ones((2, 2), "f4"))
    (tmp_path / "profile.json").write_text("{}")
    (tmp_path / "soft.npz").symlink_to("inputs.npz")
    (tmp_path / "hard.npz").hardlink_to(tmp_path / "inputs.npz")
    (tmp_path / "here").symlink_to(".")
    (tmp_path / "dangling").symlink_to("new")

    model = onnx.load(tmp_path / "model.onnx")
    weight = model.graph.initializer[0]
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight), weight.name))
    onnx.save(model, tmp_path / "outer.onnx", save_as_external_data=True, location="w.npz", size_threshold=0)

    onnx.save_tensor(
        onnx.load(tmp_path / "outer.onnx", load_external_data=False).graph.initializer[0], tmp_path / "w.pb"
    )

    (tmp_path / "set").mkdir()
    inputs = np.load(tmp_path / "inputs.npz")
    for name, value in {"input_0": inputs["x"], "input_1": inputs["shift"], "output_0": inputs["x"]}.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(value), tmp_path / "set" / f"{name}.pb")


def contents(folder):
    return {
        os.path.join(place, name): os.path.isfile(path := os.path.join(place, name))
        and open(path, "rb").read()
        for place, folders, names in os.walk(folder)
        for name in folders + names
    }


def assert_refused(halfulp, tmp_path, line, cause, **options):
    before = contents(tmp_path)
    done = halfulp(*line.split(), status=2, **options)
    assert cause in done.stderr and not done.stdout
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "line",
    [
        f"{RUN} --out inputs.npz",
        f"{RUN} --out set/../inputs.npz",
        f"{RUN} --out here/inputs.npz",
        f"{RUN} --out soft.npz",
        f"{RUN} --out hard.npz",
        f"{RUN} --manifest model.onnx",
        f"{RUN} --grad y --cotangent seed.npy --out seed.npy",
        "run model.onnx --inputs soft.npz --out inputs.npz",
        "run . --inputs inputs.npz --manifest model.onnx",
        "run outer.onnx --inputs inputs.npz --out w.npz",
        "run model.onnx --inputs set --out set/input_1.pb",
        "run model.onnx --inputs set --out set/output_0.pb",
        f"{CHECK} --html dump.npz",
        f"{CHECK} --profile profile.json --html profile.json",
        f"{STUDY} --html model.onnx",
        "convert model.onnx model.onnx --dim batch=2",
        "convert outer.onnx w.npz --dim batch=2",
        "convert inputs.npz hard.npz",
        "convert w.pb w.npz",
    ],
)
def test_an_output_that_is_an_input_is_refused(halfulp, files, tmp_path, line):
    assert_refused(halfulp, tmp_path, line, "would write over the input")


@pytest.mark.parametrize(
    "line",
    [
        f"{RUN} --out new --manifest here/new",
        f"{RUN} --out new --manifest dangling",
        f"{RUN} --out /dev/stdout --manifest /dev/fd/1",
        "run model.onnx --inputs set --out inputs.npz --manifest hard.npz",
        f"{CHECK} --html new --reproducer new/bug",
        f"{CHECK} --html set/README.txt --reproducer missing/../here/set",
    ],
)
def test_two_outputs_to_one_file_are_refused(halfulp, files, tmp_path, line):
    assert_refused(halfulp, tmp_path, line, "are the same file")


def test_a_redirected_stream_counts_as_the_file_that_it_leads_to(halfulp, files, tmp_path):
    with open(tmp_path / "inputs.npz", "ab") as appended:
        for line in (RUN, "diff dump.npz inputs.npz", "describe model.onnx --inputs inputs.npz"):
            assert_refused(halfulp, tmp_path, line, "standard output would write over", stdout=appended)
        assert_refused(halfulp, tmp_path, "convert dump.npz hard.npz", "the same file", stdout=appended)
    with open(tmp_path / "inputs.npz", "rb") as read:
        line = "run model.onnx --inputs /dev/stdin --out inputs.npz"
        assert_refused(halfulp, tmp_path, line, "would write over", stdin=read)
        line = "run model.onnx --inputs set --out /dev/stdin"
        assert_refused(halfulp, tmp_path, line, "cannot write", stdin=read)
    assert_refused(halfulp, tmp_path, f"{RUN} --out /dev/stdout --json", "both go to the standard output")
    assert_refused(halfulp, tmp_path, f"{RUN} --out /dev/fd/3", "cannot write")


def test_outputs_may_be_written_again_and_may_lie_beside_the_inputs(halfulp, files):
    for _ in range(2):
        halfulp(*"run . --inputs set --out set/results.npz --manifest set/manifest.json".split())
        halfulp(*CHECK.split(), "--reproducer", "set/bug", status=1)
    halfulp(*RUN.split(), "--out", "/dev/null", "--manifest", "/dev/null")


@pytest.mark.parametrize("folder", [".", "missing/..", "here", "notes", "linked"])
def test_a_reproducer_replaces_no_file_of_the_users(halfulp, files, tmp_path, folder):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/README.txt").write_text("mine")
    halfulp(*CHECK.split(), "--reproducer", "linked", status=1)
    (tmp_path / "linked/got.safetensors").unlink()
    (tmp_path / "linked/got.safetensors").symlink_to("../seed.npy")
    assert_refused(halfulp, tmp_path, f"{CHECK} --reproducer {folder}", "would replace")


def test_a_reproducer_that_is_checked_does_not_replace_itself(halfulp, files, tmp_path):
    halfulp(*CHECK.split(), "--reproducer", "bug", status=1)
    line = (
        "check bug/model.onnx --inputs bug/inputs.safetensors --against bug/got.safetensors --reproducer bug"
    )
    assert_refused(halfulp, tmp_path, line, "would write over the input")
    assert_refused(halfulp, tmp_path, f"{CHECK} --reproducer dump.npz/bug", "Not a directory")


def test_the_packages_command_refuses_before_its_backend_runs(files, tmp_path):
    before = contents(tmp_path)
    for output in ("--html w.npz", "--reproducer ."):
        # With the framework hidden, reaching the backend would give another message.
        script = "import sys; from halfulp.command import main; sys.modules['jax'] = None; sys.exit(main())"
        line = f"check outer.onnx --inputs inputs.npz --backend jax {output}"
        done = subprocess.run(
            [sys.executable, "-c", script, *line.split()], cwd=tmp_path, env=WITH_PACKAGE, capture_output=True
        )
        assert done.returncode == 2 and b" would " in done.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("line", [CHECK, STUDY])
def test_a_page_on_the_standard_output_is_appended_to_a_log(halfulp, files, tmp_path, line):
    text = halfulp(*line.split(), "--html", "page.html", status=None).stdout
    (tmp_path / "log").write_text("earlier\n")
    with open(tmp_path / "log", "a") as log:
        assert halfulp(*line.split(), "--html", "/dev/stdout", stdout=log, status=None).stderr == text
        print("later", file=log)
    assert (tmp_path / "log").read_text() == f"earlier\n{(tmp_path / 'page.html').read_text()}later\n"


@pytest.mark.parametrize(
    ("program", "ending"),
    [
        (NATIVE, "/dev/stdout > got"),
        (NATIVE, "/dev/stdout | cat > got"),
        (NATIVE, "/dev/stdout > got 2>&1"),
        (NATIVE, "/dev/fd/5 5> got"),
        (NATIVE, "/dev/fd/5 5>&1 | cat > got"),
        (PYTHON, "/dev/stdout > got 2>&1"),
    ],
)
def test_tensors_on_a_stream_are_a_valid_file(files, tmp_path, program, ending):
    script = ["sh", "-c", f'"$@" {RUN} --out {ending}', "sh", *program]
    subprocess.run(script, cwd=tmp_path, env=WITH_PACKAGE, check=True, capture_output=True)
    assert load_file(tmp_path / "got")["loss"] == 154


def test_a_pipe_that_does_not_block_gets_every_byte(onnx_model, tmp_path):
    model = onnx_model("g () => (float[?] y) <int64[1] n = {1000000}> { y = ConstantOfShape(n) }")
    ours, theirs = os.pipe()
    os.set_blocking(theirs, False)
    with subprocess.Popen([PROGRAM, "run", model, "--out", "/dev/stdout"], cwd=tmp_path, stdout=theirs):
        os.close(theirs)
        with open(ours, "rb") as pipe:
            assert load(pipe.read())["y"].shape == (1_000_000,)


def test_a_manifest_that_is_written_is_verified(halfulp, files, tmp_path):
    with open(tmp_path / "set/manifest.json", "w") as manifest:
        halfulp(*RUN.split(), "--manifest", "/dev/stdout", stdout=manifest)
    halfulp("verify", "set/manifest.json")

    np.save(tmp_path / "ones.npy", np.full((2, 2), 3, "f4"))
    (tmp_path / "ones.npy").rename(tmp_path / "ones")
    halfulp(*RUN.split(), "--grad", "y", "--cotangent", "./ones", "--manifest", "manifest.json")
    halfulp("verify", "manifest.json")

    with subprocess.Popen(["cat", tmp_path / "model.onnx"], stdout=subprocess.PIPE) as piped:
        halfulp("run", "/dev/stdin", "--inputs", "inputs.npz", "--manifest", "piped.json", stdin=piped.stdout)
    halfulp("verify", "piped.json", "--model", "model.onnx")


def test_a_manifest_that_could_not_be_read_is_not_written(halfulp, files, tmp_path):
    latin = os.fsdecode(b"entr\xe9es.npz")
    shutil.copy(tmp_path / "inputs.npz", tmp_path / latin)
    outputs = "--out out.npz --manifest manifest.json"
    assert_refused(halfulp, tmp_path, f"run model.onnx --inputs {latin} {outputs}", "not UTF-8")
    assert_refused(halfulp, tmp_path, f"{RUN} {outputs} --limit header=500", "could not be read back")


def wait_until(holds):
    for _ in range(6000):
        if holds():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


@pytest.mark.parametrize(
    ("program", "change"),
    [
        (NATIVE, "shrinks"),
        (NATIVE, "loses its last bytes"),
        (NATIVE, "is written again"),
        (PYTHON, "shrinks"),
    ],
)
def test_a_mapped_file_that_changes_stops_the_command(onnx_model, tmp_path, program, change):
    model = onnx_model("g (float[?] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }")
    path = tmp_path / "large.safetensors"
    save_file({"x": np.ones(5 << 20, "f4")}, path)
    os.utime(path, (0, 0))
    line = f"run {model} --inputs {path.name} --repeat 1000000000 --threads 2 --out out.npz"
    with subprocess.Popen(
        [*program, *line.split()], cwd=tmp_path, env=WITH_PACKAGE, stderr=subprocess.PIPE
    ) as run:
        try:
            wait_until(lambda: path.name in open(f"/proc/{run.pid}/maps").read())
            with open(path, "r+b") as file:
                size = file.seek(0, os.SEEK_END)
                if change == "is written again":
                    os.pwrite(file.fileno(), bytes(4), size - 4)
                else:
                    file.truncate(4096 if change == "shrinks" else size - 4)
            assert run.wait(60) == 2
        finally:
            run.kill()
        assert b'"large.safetensors" was changed or truncated' in run.stderr.read()
    assert not (tmp_path / "out.npz").exists()


def is_running(process):
    try:
        return ") Z " not in open(f"/proc/{process}/stat").read()
    except OSError:
        return False


def assert_ends_clean(command, number, tmp_path):
    """The command's backend signs the file `children`, and hangs."""
    (tmp_path / "temporary").mkdir()
    (signed := tmp_path / "children").touch()
    environment = WITH_PACKAGE | {"TMPDIR": str(tmp_path / "temporary")}
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=environment,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as campaign:
        try:
            wait_until(signed.read_text)
            assert os.listdir(tmp_path / "temporary")
            campaign.send_signal(number)
            assert campaign.wait(60) == -number
        finally:
            campaign.kill()
    wait_until(lambda: not any(map(is_running, signed.read_text().split())))
    wait_until(lambda: not os.listdir(tmp_path / "temporary"))


@pytest.mark.parametrize(
    ("program", "number"), [(NATIVE, signal.SIGINT), (NATIVE, signal.SIGTERM), (PYTHON, signal.SIGINT)]
)
def test_a_signal_ends_the_fuzzers_children_and_removes_its_folders(tmp_path, program, number):
    # `timeout` puts itself in a process group of its own.
    backend = "trap '' INT TERM; timeout 200 sh -c 'echo $$ $PPID >> children; exec sleep 200'; true"
    assert_ends_clean([*program, "fuzz", "--backend", backend], number, tmp_path)


@pytest.mark.parametrize(
    ("number", "executor"),
    [
        (signal.SIGTERM, "nullcontext()"),
        (signal.SIGINT, "ThreadPoolExecutor(2)"),
        (signal.SIGINT, "ProcessPoolExecutor(2)"),
    ],
)
def test_the_same_holds_for_a_campaign_from_python(tmp_path, number, executor):
    (tmp_path / "hanging.py").write_text("""import os, subprocess, tempfile
def backend(job):
    tempfile.mkdtemp()
    subprocess.run(["sh", "-c", "echo $$ $PPID >> children; exec sleep 200"])
""")
    script = f"""from concurrent.futures import *
from contextlib import nullcontext
import halfulp, hanging
with {executor} as executor:
    halfulp.fuzz_backend(hanging.backend, shard=100, timeout=200, executor=executor)
"""
    assert_ends_clean([sys.executable, "-c", script], number, tmp_path)


def test_a_signal_lets_the_backend_of_a_check_clear_up(quadratic, tmp_path):
    script = """import os, sys, tempfile, time, halfulp.command
def hanging(job):
    with tempfile.TemporaryDirectory():
        with open("children", "a") as signed:
            print(os.getpid(), file=signed)
        time.sleep(200)
halfulp.backends.BACKENDS["hanging"] = hanging
sys.exit(halfulp.command.main("check model.onnx --inputs inputs.npz --backend hanging".split()))
"""
    assert_ends_clean([sys.executable, "-c", script], signal.SIGTERM, tmp_path)


def test_json_holds_a_large_integer_whole(halfulp, onnx_model, tmp_path):
    np.save(tmp_path / "x.npy", np.uint64([2**64 - 1, 1]))
    model = onnx_model("g (uint64[2] x) => (uint64[2] y) { y = Identity(x) }")
    report = json.loads(halfulp("run", model, "--inputs", "x.npy", "--json").stdout)
    assert report["results"][0]["values"] == [2**64 - 1, 1]


def test_an_npy_file_is_the_tensor_of_its_name(halfulp, quadratic, tmp_path):
    halfulp(*RUN.split(), "--keep-all", "--grad", "loss", "--out", "all.npz")
    shutil.unpack_archive(tmp_path / "all.npz", tmp_path, "zip")
    check = ("check", "model.onnx", "--inputs", "inputs.npz", "--json", "--against")
    for name in ("y", "loss", "product", "grad/w"):
        report = json.loads(halfulp(*check, f"{name}.npy", *["--grad", "loss"] * ("/" in name)).stdout)
        assert [tensor["name"] for tensor in report["tensors"]] == [name]
    halfulp("diff", "product.npy", "all.npz", "--common")
    halfulp("convert", "loss.npy", "loss.npz")
    assert np.load(tmp_path / "loss.npz").files == ["loss"]

    # The first output's values pass for no other tensor, and for none that is unknown.
    for name, status in {"product": 1, "logits": 3, "arr_0": 0}.items():
        shutil.copy(tmp_path / "y.npy", tmp_path / f"{name}.npy")
        halfulp(*check, f"{name}.npy", status=status)
    halfulp("diff", "y.npy", "logits.npy")
    halfulp("diff", "y.npy", "loss.npy", status=1)


def test_an_npy_file_of_another_name_serves_a_model_with_one_input_and_output(halfulp, onnx_model, tmp_path):
    model = onnx_model("g (float[2] x, float[2] b) => (float[2] y) <float[2] b = {1, 1}> { y = Add(x, b) }")
    for name, value in {"image": [1, 2], "result": [2, 3], "b": [1, 2], "y": [1, 2]}.items():
        np.save(tmp_path / f"{name}.npy", np.float32(value))
    halfulp("check", model, "--inputs", "image.npy", "--against", "result.npy")
    for name in ("b.npy", "y.npy"):
        assert 'missing input "x"' in halfulp("run", model, "--inputs", name, status=2).stderr
