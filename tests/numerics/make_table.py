"""Writes tests/data/real_gradients.txt with mpmath, from the textbook formulas and numerical differentiation.

Each line has a name, then sum(f(x) * w) and its first and second derivatives along each element of x.
"""

from pathlib import Path

import mpmath
from mpmath import cos, erf, exp, log, mpf, pi, sin, sqrt, tanh

mpmath.mp.prec = 400

X = [mpf(v) for v in (0.75, -1.25, 2.5, 0.125, -0.5, 1.5)]  # of shape [3, 2]
W = [mpf(v) for v in (1, -2, 3, 5, -7, 11)]


def each(function):
    return lambda x: [function(v) for v in x]


def softmax(x):
    return [exp(v) / sum(map(exp, x)) for v in x]


def normalised(x, centre):
    return [(v - centre) / sqrt(sum((u - centre) ** 2 for u in x) / len(x) + mpf(0.125)) for v in x]


def attention(x):
    rows = [x[0:2], x[2:4], x[4:6]]
    weights = [softmax([mpmath.fdot(q, k) / sqrt(2) for k in rows]) for q in rows]
    return [mpmath.fdot(w, x[column::2]) for w in weights for column in (0, 1)]


def rope(x):
    angles = [5 * mpf(10000) ** (mpf(-2 * i) / 6) for i in range(3)]
    pairs = list(zip(x[:3], x[3:], angles, strict=True))
    return [a * cos(t) - b * sin(t) for a, b, t in pairs] + [b * cos(t) + a * sin(t) for a, b, t in pairs]


FUNCTIONS = {
    "erf": each(erf),
    "tanh": each(tanh),
    "softplus": each(lambda v: log(1 + exp(v))),
    "silu": each(lambda v: v / (1 + exp(-v))),
    "gelu": each(lambda v: v * (1 + erf(v / sqrt(2))) / 2),
    "gelu_tanh": each(lambda v: v * (1 + tanh(sqrt(2 / pi) * (v + mpf("0.044715") * v**3))) / 2),
    "softmax": softmax,
    "log_softmax": lambda x: [log(p) for p in softmax(x)],
    "cross_entropy": lambda x: [-log(softmax(x)[4])] * 6,
    "layer_norm": lambda x: normalised(x, sum(x) / 6),
    "rms_norm": lambda x: normalised(x, 0),
    "variance": lambda x: [sum((v - sum(x) / 6) ** 2 for v in x) / 6] * 6,
    "attention": attention,
    "rope": lambda x: [v * v for v in rope(x)],
}


def line(name, function):
    def along(i):
        return lambda v: mpmath.fdot(function([*X[:i], v, *X[i + 1 :]]), W)

    numbers = [along(0)(X[0]), *(mpmath.diff(along(i), X[i], order) for order in (1, 2) for i in range(6))]
    with mpmath.workprec(53):
        return " ".join([name, *(float(+number).hex() for number in numbers)])


if __name__ == "__main__":
    text = "\n".join(line(name, function) for name, function in FUNCTIONS.items())
    (Path(__file__).parents[1] / "data/real_gradients.txt").write_text(text + "\n")
