"""XLA's operations as functions on halfulp's values. Nothing here imports JAX or MLIR.

Operands are as XLA's verifier wants them, except that those of an elementwise operation may broadcast.
"""

from .bits import bitcast, reduce_precision
from .bodies import Body, formula_on_tape
from .contractions import ConvolutionAxes, convolution, dot_general
from .control import branch, while_loop
from .elementwise import ELEMENTWISE, clamp, compare, convert, integer_pow, relu6, select_n
from .generators import rng_bit_generator, threefry2x32
from .indexing import IndexAxes, dynamic_slice, dynamic_update_slice, gather, in_bounds, scatter
from .known import Known
from .layout import broadcast_in_dim, full, iota, pad, strided_slice
from .linear_algebra import cholesky, triangular_solve
from .reductions import cumulative, reduce
from .sorting import sort, sort_by_keys, total_order_key
from .sums import summed
from .windows import Window, reduce_window, select_and_scatter

__all__ = [
    "bitcast", "reduce_precision", "Body", "formula_on_tape", "ConvolutionAxes", "convolution", "dot_general",
    "branch", "while_loop", "ELEMENTWISE", "clamp", "compare", "convert", "integer_pow", "select_n",
    "rng_bit_generator", "threefry2x32", "IndexAxes", "dynamic_slice", "dynamic_update_slice", "gather",
    "in_bounds", "scatter", "Known", "broadcast_in_dim", "full", "iota", "pad", "strided_slice", "cholesky",
    "triangular_solve", "cumulative", "reduce", "sort", "sort_by_keys", "Window", "reduce_window",
    "select_and_scatter", "total_order_key", "summed", "relu6",
]  # fmt: skip
