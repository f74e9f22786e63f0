"""Programs outside the checkout, the README's too, build against the CPack archive."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
STRICT_C = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wstrict-prototypes", "-Werror"]


def run(*command, cwd, status=0, **variables):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, text=True, **streams)
    assert done.returncode == status, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    run("cpack", "-B", folder, cwd=ROOT / "build")
    (archive,) = folder.glob("halfulp-*.tar.gz")
    shutil.unpack_archive(archive, folder / "unpacked here")
    (unpacked,) = (folder / "unpacked here").iterdir()
    return unpacked


@pytest.fixture(scope="module")
def libraries(prefix):
    (library,) = prefix.rglob("libhalfulp.so")
    return library.parent


def test_programs_build_with_find_package_wherever_the_archive_is_unpacked(prefix, tmp_path):
    assert run(prefix / "bin" / "halfulp", "--version", cwd=tmp_path).startswith("halfulp ")

    shutil.copytree(HERE, tmp_path / "outside")
    (program,) = re.findall(r"```cpp\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "outside" / "readme.cpp").write_text(program)
    with open(tmp_path / "outside" / "CMakeLists.txt", "a") as project:
        project.write("link_libraries(halfulp::halfulp)\nadd_executable(readme readme.cpp)\n")
    run("cmake", "-G", "Ninja", "-S", "outside", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert run(tmp_path / "build" / "outside", cwd=tmp_path) == "w = 3\n"
    # 1e30 + 1 - 1e30, and sigmoid(1).
    assert run(tmp_path / "build" / "readme", cwd=tmp_path) == "1\n0.731059\n"


def test_the_shared_library_exports_the_functions_of_its_header_and_nothing_else(prefix, libraries):
    symbols = run("nm", "-D", "--defined-only", "--format=just-symbols", "libhalfulp.so", cwd=libraries)
    header = (prefix / "include/halfulp/halfulp.h").read_text()
    assert sorted(symbols.split()) == sorted(re.findall(r"^(?!static)\w.* (halfulp_\w+)\(", header, re.M))


def test_a_c_project_needs_no_other_package(prefix, tmp_path):
    hidden = re.findall(r"find_package\((\w+)", (ROOT / "cmake/Dependencies.cmake").read_text())
    settings = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{package}=ON" for package in hidden]
    settings += [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_FLAGS={' '.join(STRICT_C)}"]
    run("cmake", "-G", "Ninja", "-S", ROOT / "examples/c", "-B", ".", *settings, cwd=tmp_path)
    run("cmake", "--build", ".", cwd=tmp_path)
    files = ["model.onnx", "inputs.safetensors", "dump.safetensors"]
    report = run(tmp_path / "check_dump", *files, cwd=ROOT / "examples/check", status=1)
    assert "/net/net.1/mlp/mlp.1/MatMul" in report.splitlines()[0]


def test_the_c_manual_s_program_builds_with_pkg_config(libraries, tmp_path):
    manual = (ROOT / "docs/c.md").read_text()
    program, output = re.search(r"```c\n(.*?)```.*?```text\n(.*?)```", manual, re.DOTALL).groups()
    (tmp_path / "judge.c").write_text(program)
    only_ours = {"PKG_CONFIG_LIBDIR": str(libraries / "pkgconfig"), "PKG_CONFIG_PATH": ""}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "halfulp", cwd=tmp_path, **only_ours))
    run("cc", *STRICT_C, "judge.c", *flags, "-lm", cwd=tmp_path)
    report = run("./a.out", cwd=tmp_path, status=1, LD_LIBRARY_PATH=str(libraries))
    assert report.splitlines()[0] == output.splitlines()[0]


def test_the_rust_program_passes_one_kernel_and_fails_the_other(libraries, tmp_path):
    source = ROOT / "examples/rust/softmax.rs"
    run("rustc", "--edition", "2021", "-D", "warnings", source, "-L", libraries, cwd=tmp_path)
    reports = run("./softmax", cwd=tmp_path, LD_LIBRARY_PATH=str(libraries))
    assert re.findall(r"^(\w+):", reports, re.M) == ["ok", "wrong"]
