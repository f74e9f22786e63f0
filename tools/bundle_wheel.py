"""bundle_wheel.py WHEEL FOLDER: writes the wheel again with the libraries that it links, and their licences.

It runs on Debian, in the environment that built the wheel, which also has auditwheel, patchelf and wheel.
"""

import importlib.metadata
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

#: Their headers or static libraries are compiled into the module, where auditwheel cannot see them.
COMPILED_IN = ("libboost1.81-dev", "libcereal-dev", "libcli11-dev", "librapidcheck-dev")

README = """\
This wheel holds code from these Debian packages, from nanobind and from robin-map. Each file here is the
notice of one of them, and common-licenses/ has the texts that they refer to.

The shared libraries are in halfulp.libs/, unchanged but for their names and search paths, and you may replace
them. Their sources are Debian's, which `apt-get source` fetches, at these versions:

"""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def package_of(library: Path) -> str:
    """auditwheel's own list leaves out a library that Debian files under /lib, such as bzip2's."""
    name = re.sub(r"-[0-9a-f]{8}(?=\.so)", "", library.name)
    pattern = f"*/{sysconfig.get_config_var('MULTIARCH')}/{name}"
    return output_of("dpkg-query", "--search", pattern).partition(":")[0]


def write_notices(folder: Path, packages: list[str]) -> None:
    common = folder / "common-licenses"
    common.mkdir(parents=True)
    for package in packages:
        notice = Path("/usr/share/doc", package, "copyright").read_text()
        (folder / f"{package}.txt").write_text(notice)
        for name in re.findall(r"/usr/share/common-licenses/([\w.-]*\w)", notice):
            shutil.copyfile(Path("/usr/share", common.name, name), common / name)
    (folder / "README.txt").write_text(README + output_of("dpkg-query", "--show", *packages))

    nanobind = {path.name: path for path in importlib.metadata.files("nanobind") or []}
    (folder / "nanobind.txt").write_text(nanobind["LICENSE"].read_text())
    # nanobind ships this library with no licence but the comment at the top of its header.
    (folder / "robin-map.txt").write_text(nanobind["robin_map.h"].read_text().partition("#ifndef")[0])


def main(wheel: str, destination: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # It is unpacked again at once.
        output_of("auditwheel", "repair", "--zip-compression-level=0", "--wheel-dir", folder, wheel)
        output_of("wheel", "unpack", "--dest", folder, *folder.glob("*.whl"))
        (metadata,) = folder.glob("*/*.dist-info")
        bundled = map(package_of, (metadata.parent / "halfulp.libs").iterdir())
        write_notices(metadata / "licenses", sorted({*bundled, *COMPILED_IN}))
        print(output_of("wheel", "pack", "--dest-dir", destination, metadata.parent), end="")


if __name__ == "__main__":
    main(*sys.argv[1:])
