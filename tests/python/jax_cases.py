"""Functions of x[3, 4], y[3, 4] and i[5] that cover JAX's primitives, by family.

x and y hold ties, zeros and the corners of the activations, and i has repeats and indices out of range.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn, random
from jax.scipy import linalg, special

X = np.array([[0, 1, -1, 1], [3, -3, 0.5, 6], [-0.75, 2.5, 2.5, 0]])
Y = np.array([[0, 1, 2, -0.5], [1.5, -3, 0.5, 0.25], [2, 0.125, -1, 4]])
INDICES = np.array([2, 0, 2, -1, 7], np.int32)


def _of_x(*functions):
    return lambda x, y, i: [each(x) for each in functions]


def _of_both(*functions):
    return lambda x, y, i: [each(x, y) for each in functions]


def _inside(x):
    return x / 8 + 0.05


def _square(x, y):
    return x @ y.T + 12 * jnp.eye(3, dtype=x.dtype)


def _positive(x):
    return x @ x.T + jnp.eye(3, dtype=x.dtype)


def _pool(x, start, combine, *window, **more):
    return lax.reduce_window(x, start, combine, *window, **more)


def _conv(x, y, padding="SAME", strides=(1,), **more):
    return lax.conv_general_dilated(x.reshape(1, 2, 6), y.reshape(2, 2, 3), strides, padding, **more)


def _rnn(state, row):
    state = jnp.tanh(state * row + 0.25)
    return state, (state.sum(), row.argmax())


CASES = {
    "activations": _of_x(
        *(
            nn.relu,
            nn.relu6,
            nn.leaky_relu,
            nn.softplus,
            nn.soft_sign,
            nn.log_sigmoid,
            nn.silu,
            nn.mish,
            nn.elu,
        ),
        *(nn.celu, nn.selu, nn.hard_sigmoid, nn.hard_silu, nn.hard_tanh, nn.gelu, nn.sigmoid, nn.glu),
        *(nn.squareplus, nn.sparse_plus, nn.sparse_sigmoid, nn.softmax, nn.log_softmax, nn.standardize),
        lambda x: [
            nn.gelu(x, False),
            nn.leaky_relu(x, 0.2),
            nn.elu(x, 0.3),
            nn.celu(x, 2),
            nn.leaky_relu(x, x[0]),
        ],
        lambda x: [
            nn.softmax(x, 0),
            nn.softmax(x, None),
            nn.softmax(x, where=x != 1),
            nn.log1mexp(x * x + 1),
        ],
    ),
    "functions": _of_x(
        *(
            jnp.abs,
            jnp.sign,
            jnp.floor,
            jnp.ceil,
            jnp.round,
            lax.round,
            jnp.trunc,
            jnp.exp,
            jnp.expm1,
            jnp.exp2,
        ),
        *(jnp.sin, jnp.cos, jnp.tan, jnp.tanh, jnp.sinh, jnp.cosh, jnp.arctan, jnp.arcsinh, jnp.sinc, jnp.i0),
        *(special.erf, special.erfc, special.ndtr, special.i0e, special.i1e, jnp.isfinite, jnp.signbit),
        lambda x: [f(_inside(x)) for f in (jnp.arcsin, jnp.arccos, jnp.arctanh, special.erfinv, jnp.log1p)],
        lambda x: [
            f(x * x + 1.5) for f in (jnp.log, jnp.log2, jnp.log10, jnp.sqrt, lax.rsqrt, jnp.cbrt, jnp.arccosh)
        ],
        lambda x: [f(x * x + 0.5) for f in (special.gammaln, special.digamma, jnp.reciprocal, special.entr)],
        lambda x: [x**0, x**1, x**2, x**3, (x + 9) ** -2, (x + 9) ** 0.3, 3**x, special.logit(x / 16 + 0.5)],
        lambda x: [
            jnp.clip(x, -1, 1),
            lax.clamp(-1.0, x, 1.0),
            lax.reduce_precision(x / 3, 5, 4),
            *jnp.frexp(x),
        ],
    ),
    "pairs": _of_both(
        *(jnp.maximum, jnp.minimum, jnp.logaddexp, jnp.hypot, jnp.copysign, jnp.equal, jnp.less, jnp.fmax),
        lambda x, y: [x / (y + 5), x % (y + 5), jnp.fmod(x, y + 5), x // (y + 5), jnp.arctan2(x, y + 5)],
        lambda x, y: [
            lax.clamp(y, x, y + 1),
            lax.clamp(y, x, 1 - y),
            lax.clamp(y, x, y),
            special.xlogy(x, y + 4),
            (x + 4) ** y,
        ],
        lambda x, y: [
            x * lax.stop_gradient(x + y),
            jnp.where(x > y, x, 2 * y),
            jnp.interp(x, jnp.arange(4.0), y[1]),
        ],
    ),
    "integers": lambda x, y, i: [
        *(i // 2, i % 3, lax.div(i, i - 2), lax.rem(i, i - 2), i**2, i << 3, i >> 1, ~i & 5 | i ^ 9, abs(i)),
        *(
            lax.shift_right_logical(i, i * 0 + 1),
            lax.population_count(i),
            lax.clz(i),
            i.max(),
            i.sum(),
            i.mean(),
        ),
        *(x.astype(int), x.astype(bool).any(0), (x > 0).all(1), nn.one_hot(i, 4), jnp.bincount(i, length=4)),
        *(x.astype(np.float32).view(np.int32), i.view(np.uint8), x[0, 1] ** i, jnp.bitwise_xor.reduce(i)),
    ],
    "reductions": _of_x(
        *(
            jnp.sum,
            jnp.prod,
            jnp.max,
            jnp.min,
            jnp.mean,
            jnp.var,
            jnp.std,
            jnp.linalg.norm,
            nn.logsumexp,
            jnp.median,
        ),
        lambda x: [
            f(x, 1) for f in (jnp.max, jnp.argmax, jnp.argmin, jnp.prod, jnp.cumsum, jnp.cumprod, jnp.sort)
        ],
        lambda x: [
            f(x, 1, r) for f in (lax.cummax, lax.cummin, lax.cumlogsumexp, lax.cumsum) for r in (False, True)
        ],
        lambda x: [
            x.var(0, ddof=1, keepdims=True),
            x.mean(where=x > 0),
            nn.logsumexp(x, 1, b=x * x),
            x.argsort(),
        ],
        lambda x: [
            *lax.top_k(x, 2),
            *lax.sort((x[0], x[2], x[1]), num_keys=2),
            jnp.linalg.norm(x, 1, axis=1),
        ],
        lambda x: [
            lax.reduce(x, 0.0, lambda a, b: a + b + a * b, [1]),
            lax.associative_scan(jnp.add, x, axis=1),
        ],
    ),
    "layout": _of_both(
        lambda x, y: [x.T, x[::-1, 1::2], x[None, 1], lax.reshape(x, (2, 6), (1, 0)), jnp.tile(x, (2, 1, 2))],
        lambda x, y: [
            jnp.stack([x, y], 1),
            jnp.concatenate([x, y], 1),
            *jnp.split(x, [1], 1),
            *jnp.unstack(y, axis=1),
        ],
        lambda x, y: [
            lax.pad(x, y[0, 2], [(1, -1, 1), (0, 2, 0)]),
            jnp.pad(x, 2, "reflect"),
            jnp.roll(x, 1, 1),
        ],
        lambda x, y: [
            jnp.tril(x),
            jnp.diagonal(x),
            jnp.repeat(x, 2, 0),
            x[:0].sum(),
            jnp.empty_like(x) * 0,
            jnp.array(x),
        ],
        lambda x, y: [
            jax.image.resize(x, (5, 3), "linear"),
            lax.optimization_barrier((x, y)),
            jax.device_put(x),
        ],
    ),
    "indexing": lambda x, y, i: [
        *(
            x[i],
            x[i, i],
            x[:, i],
            x.at[i].get(mode="clip"),
            x.at[i].get(mode="fill", fill_value=3),
            x[i[0]],
            x[i[4]],
        ),
        *(jnp.take_along_axis(x, i[:3, None], 1), lax.dynamic_slice(x, (i[0], i[3]), (2, 2)), i[i]),
        *(lax.dynamic_update_slice(x, y[:2, :2], (i[1], i[0])), jax.ops.segment_sum(x.ravel()[:5], i, 3)),
        *(getattr(x.at[i], name)(y[i]) for name in ("add", "subtract")),
        *(getattr(x.at[i[:4]], name)(y[i[:4] - 1]) for name in ("set", "min", "max")),
        *(x.at[i].add(1.5 * y[i], mode="clip"), x.at[i[:2]].multiply(y[:2], unique_indices=True)),
        jax.vmap(lambda row, at: row.at[at].set(row[0] * 2))(x, i[:3]),
    ],
    "products": _of_both(
        lambda x, y: [
            x @ y.T,
            x[0] @ y[1],
            jnp.outer(x, y),
            jnp.einsum("ij,kj,kl->il", x, y, x),
            jnp.convolve(x[0], y[1]),
        ],
        lambda x, y: [
            _conv(x, y),
            _conv(x, y, [(2, -1)], (2,), rhs_dilation=(2,)),
            _conv(x, y, [(1, 2)], lhs_dilation=(2,)),
        ],
        lambda x, y: [
            _pool(x, *each, (2, 2), (1, 2), "SAME")
            for each in [(-np.inf, lax.max), (np.inf, lax.min), (0.0, lax.add)]
        ],
        lambda x, y: lax.ragged_dot(x.T, jnp.stack([y, x * y, -y]), jnp.array([1, 0, 2], np.int32)),
        lambda x, y: jax.grad(
            lambda x: (_pool(x, -np.inf, lax.max, (2, 2), (1, 1), "VALID") * y[:2, :3]).sum()
        )(lax.stop_gradient(x)),
    ),
    "linear algebra": _of_both(
        lambda x, y: [
            jnp.linalg.solve(_square(x, y), y),
            jnp.linalg.inv(_square(x, y)),
            jnp.linalg.det(_square(x, y)),
        ],
        lambda x, y: [
            *jnp.linalg.slogdet(_square(x, y)),
            *linalg.lu(_square(x, y)),
            jnp.linalg.cholesky(_positive(x)),
        ],
        lambda x, y: [
            linalg.solve_triangular(_square(x, y), y, "T"),
            linalg.cho_solve(linalg.cho_factor(_positive(x)), y),
        ],
    ),
    "control": lambda x, y, i: [
        *(lax.scan(_rnn, y[0], x), lax.scan(_rnn, y[0], x, reverse=True), lax.scan(_rnn, y[0], x[:0])),
        *(
            lax.fori_loop(0, 3, lambda at, c: c * x[at] + 1, y[0]),
            lax.map(jnp.sort, x),
            jax.checkpoint(jnp.sin)(x),
        ),
        lax.cond(x[0, 2] > 0, lambda: jnp.sqrt(x[0, 2] * y), lambda: x * y),
        lax.switch(i[4], [jnp.log, jnp.sqrt, jnp.sin], x),
        jax.vmap(lambda row: lax.cond(row[0] > 0, jnp.sin, jnp.exp, row))(x),
        jax.grad(lambda x: (nn.silu(x) * nn.relu(x * y) * nn.softmax(x)).sum())(x),
        jax.jvp(nn.softplus, [x], [y]),
    ],
    "random": lambda x, y, i: [
        x * random.bernoulli(random.key(i[0]), 0.5, x.shape),
        random.uniform(random.fold_in(random.PRNGKey(1), i[4]), (3,), x.dtype),
        jax.vmap(lambda key: random.normal(key, (2,), x.dtype))(random.split(random.key(2), 3)),
        *(
            random.randint(random.key(3), (4,), 0, 9),
            random.permutation(random.key(4), y),
            random.split(random.key(5))[1],
        ),
    ],
}
