"""Programs outside the checkout, the README's too, build against the CPack archive."""

import re
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_programs_build_with_find_package_wherever_the_archive_is_unpacked(tmp_path):
    run("cpack", "-B", tmp_path, cwd=HERE.parents[1] / "build")
    (archive,) = tmp_path.glob("halfulp-*.tar.gz")
    shutil.unpack_archive(archive, tmp_path / "unpacked here")
    (prefix,) = (tmp_path / "unpacked here").iterdir()
    assert run(prefix / "bin" / "halfulp", "--version", cwd=tmp_path).startswith("halfulp ")

    shutil.copytree(HERE, tmp_path / "outside")
    (program,) = re.findall(r"```cpp\n(.*?)```", (HERE.parents[1] / "README.md").read_text(), re.DOTALL)
    (tmp_path / "outside" / "readme.cpp").write_text(program)
    with open(tmp_path / "outside" / "CMakeLists.txt", "a") as project:
        project.write("link_libraries(halfulp::halfulp)\nadd_executable(readme readme.cpp)\n")
    run("cmake", "-G", "Ninja", "-S", "outside", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert run(tmp_path / "build" / "outside", cwd=tmp_path) == "w = 3\n"
    # 1e30 + 1 - 1e30, and sigmoid(1).
    assert run(tmp_path / "build" / "readme", cwd=tmp_path) == "1\n0.731059\n"
