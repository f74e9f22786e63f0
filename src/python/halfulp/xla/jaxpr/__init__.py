"""JAX functions as models. Importing this package imports no JAX, though most of its modules do."""

from collections.abc import Callable, Sequence
from typing import Any

from ...errors import require
from ...model import Model
from .model import JaxModel


def from_jax(
    function: Any, example_inputs: Any = None, *, output_names: Sequence[str] | None = None
) -> Model:
    """A function of JAX arrays as a model, at the shapes and dtypes of the examples.

    `example_inputs` is an array, a tuple of arguments or a dict of keyword arguments. Each array in them is
    an input, named by its argument and its path, as in "params.dense.kernel". Whatever is no array is fixed.
    The arrays in a function that is itself a pytree are parameters, and those that it closes over are
    constants. Outputs are named by their paths, else "output", or "output_0", "output_1" and so on.

    The model is compared with the source on the examples, and refused if it is another function.

    Where a `while` depends on values, the model binds again for other inputs. What it saves or pickles is one
    binding, which refuses inputs that need another.
    """
    return import_function(function, example_inputs, output_names=output_names)


def import_function(
    function: Any,
    inputs: Any,
    *,
    invoke: Callable[..., Any] | None = None,
    output_names: Sequence[str] | None = None,
    is_judged: bool = False,
    is_verified: bool = True,
) -> JaxModel:
    """`Source` and `Imported` explain the options."""
    require("jax")
    from .importing import Imported
    from .source import Source
    from .verifying import verify

    imported = Imported(Source(function, inputs, invoke), output_names, is_judged)
    if is_verified:
        verify(imported)
    return JaxModel(imported)
