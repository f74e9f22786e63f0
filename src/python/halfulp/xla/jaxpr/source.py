"""A JAX function with its example arguments, as a function from named arrays to named arrays."""

import copy
import os
import traceback
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import numpy as np

from ... import errors
from ...arrays import as_numpy
from ...errors import DTypeError, Error, SourceError, UsageError, first_line
from ...frameworks import words_of
from ...names import unused
from .forms import Arguments, Form, arguments_for, flattened, is_array, named_leaves, positional_names
from .keys import is_key
from .programs import JAX_FOLDER, Program, traced

_LIBRARIES = JAX_FOLDER, os.path.dirname(errors.__file__) + os.sep


def _example(leaf: Any) -> Any:
    """As JAX would take it. Without x64 it has 32 bits at most."""
    if isinstance(leaf, jax.core.Tracer):
        raise UsageError("an input is being traced; call halfulp outside jit, grad and vmap")
    if isinstance(leaf, jax.ShapeDtypeStruct):
        if not jax.numpy.issubdtype(leaf.dtype, np.floating):
            return jax.numpy.zeros(leaf.shape, leaf.dtype)
        leaf = np.random.default_rng(0).standard_normal(leaf.shape).astype(leaf.dtype)
    if isinstance(leaf, jax.Array) and leaf.dtype == jax.dtypes.canonicalize_dtype(leaf.dtype, True):
        return leaf
    return jax.device_put(leaf if type(leaf) in (bool, int, float) else np.array(as_numpy(leaf)))


def _named_results(result: Any) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for path, leaf in flattened(result)[0]:
        if is_array(leaf) or isinstance(leaf, int | float):
            name = ("output_" if path and path[0].isdigit() else "") + ".".join(path)
            named[unused(name or "output", named)] = words_of(leaf)
    return named


def _call(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


def _failure(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if not each.filename.startswith(_LIBRARIES)]
    place = f" at {os.path.basename(own[-1].filename)}:{own[-1].lineno}" if own else ""
    reads = isinstance(error, jax.errors.ConcretizationTypeError | jax.errors.TracerIntegerConversionError)
    remedy = "; branch with lax.cond, or give what must be static as a Python number" if reads else ""
    return f"the function fails when JAX traces it{place}: {first_line(error).rstrip('.')}{remedy}"


class Source:
    """Whatever is no array is fixed. The arrays in a function that is itself a pytree are its weights."""

    def __init__(self, function: Any, example_inputs: Any, invoke: Callable[..., Any] | None = None) -> None:
        """With `invoke`, the inputs are keywords, and `invoke(function, **inputs)` makes the call."""
        if not callable(function):
            raise DTypeError(f"from_jax takes a function of JAX arrays, but got {type(function).__name__}")
        if example_inputs is None:
            raise UsageError(
                "a JAX function needs example inputs: an array, a tuple or a dict of keyword arguments"
            )
        self._invoke, self.has_x64 = invoke or _call, bool(jax.config.jax_enable_x64)
        arguments = arguments_for(function if invoke is None else lambda **_: None, example_inputs)
        try:
            self._take(arguments, positional_names(function, len(arguments[0])))
            self._hold(function)
        except Error:
            raise
        except (TypeError, ValueError) as error:
            raise DTypeError(f"JAX cannot take the example inputs: {error}") from error

    def _take(self, arguments: Arguments, positional: list[str]) -> None:
        self._leaves, self._structure = named_leaves(arguments, positional), jax.tree.structure(arguments)
        self.inputs = [name for name, each in self._leaves.items() if is_array(each)]
        # A function of plain numbers alone is no constant.
        self.inputs = self.inputs or [
            name for name, each in self._leaves.items() if isinstance(each, int | float)
        ]
        self.form = Form.of(arguments, positional, self.inputs)
        self._leaves |= {name: _example(self._leaves[name]) for name in self.inputs}

    def _hold(self, function: Any) -> None:
        leaves, self._function_structure = flattened(function)
        self._parts: dict[str, Any] = {}
        for path, leaf in leaves:
            name = unused(unused(".".join(path), self._leaves), self._parts)
            self._parts[name] = _example(leaf) if is_array(leaf) else leaf
        self.weights = [name for name, each in self._parts.items() if is_array(each)]
        held = self._leaves | self._parts
        #: The inputs and then the weights, with random keys as their words.
        self.arrays = {name: words_of(held[name]) for name in (*self.inputs, *self.weights)}

    def of(self, function: Any) -> Self:
        """Another function of the same arguments."""
        other = copy.copy(self)
        with jax.enable_x64(self.has_x64):
            other._hold(function)
        return other

    def __call__(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        def leaf(name: str, example: Any) -> Any:
            if name not in self.arrays:
                return example
            if is_key(example.dtype):
                return jax.random.wrap_key_data(arrays[name], impl=jax.random.key_impl(example))
            return arrays[name]

        arguments, keywords = self._structure.unflatten(leaf(*each) for each in self._leaves.items())
        function = self._function_structure.unflatten(leaf(*each) for each in self._parts.items())
        return _named_results(self._invoke(function, *arguments, **keywords))

    def trace(self) -> tuple[Program, list[str]]:
        """From `arrays` in their order. With the names of its outputs."""
        names: list[str] = []

        def flat(*arrays: Any) -> list[Any]:
            results = self(dict(zip(self.arrays, arrays, strict=True)))
            names.extend(results)
            return list(results.values())

        try:
            with jax.enable_x64(self.has_x64):
                return traced(flat, *self.arrays.values()), names
        except Exception as error:
            raise SourceError(_failure(error)) from error
