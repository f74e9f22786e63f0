"""What try_bare_root asks of the installed wheel, where there is nothing but Python."""

import hashlib
import importlib.metadata
import re
import subprocess

import numpy as np

import halfulp
from halfulp.testing import assert_correct

# The root has some libraries for its own programs, such as OpenSSL and GMP, and the wheel must not use them.
linked = subprocess.run(["ldd", halfulp._core.__file__], check=True, capture_output=True, text=True).stdout
outside = {
    name for name, path in re.findall(r"(lib[^.\s]+)\S* => (.*)", linked) if "halfulp.libs" not in path
}
assert outside <= {"libc", "libm", "libgcc_s", "libstdc++", "libz"}, linked

notices = {path.name for path in importlib.metadata.files("halfulp") if "licenses" in path.parts}
assert {"libgmp10.txt", "libmpfr6.txt", "LGPL-3", "Apache-2.0", "nanobind.txt"} <= notices, notices

x = halfulp.Seed(1).normal((64, 256))
assert_correct(lambda x: x / (1 + np.exp(-x)), halfulp.silu, x, gradients=False)
try:
    assert_correct(lambda x: x / (1 + np.exp(-1.001 * x)), halfulp.silu, x, gradients=False)
except AssertionError as report:
    assert "wrong" in str(report), report
else:
    raise SystemExit("a faulty kernel passed")

line = f"1 x f32[64, 256] {hashlib.sha256(x.tobytes()).hexdigest()}\n"
assert halfulp.digest({"x": x}) == hashlib.sha256(line.encode()).hexdigest()
