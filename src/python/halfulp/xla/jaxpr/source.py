"""A JAX function with its example arguments, as a function from named arrays to named arrays."""

import copy
import inspect
import os
import traceback
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from jax import tree_util

from ... import errors
from ...arrays import as_numpy
from ...errors import DTypeError, SourceError, UsageError, accepts
from ...network import Tape
from .keys import is_key
from .programs import JAX_FOLDER, Program, traced
from .recording import first_line

Path = tuple[str, ...]
_LIBRARIES = JAX_FOLDER, os.path.dirname(errors.__file__) + os.sep


def unused(name: str, taken: Container[str] | Tape) -> str:
    while name in taken:
        name += "_"
    return name


def is_array(leaf: Any) -> bool:
    kinds = jax.Array | jax.ShapeDtypeStruct | np.ndarray | np.number | np.bool_
    return isinstance(leaf, kinds) or hasattr(leaf, "__dlpack__")


def flattened(tree: Any) -> tuple[list[tuple[Path, Any]], Any]:
    pairs, structure = tree_util.tree_flatten_with_path(tree)
    return [
        (tuple(tree_util.keystr((key,), simple=True) for key in path), leaf) for path, leaf in pairs
    ], structure


def words_of(leaf: Any) -> Any:
    """A random key as its words, and any other array as it is."""
    return jax.random.key_data(leaf) if isinstance(leaf, jax.Array) and is_key(leaf.dtype) else leaf


def _example(leaf: Any, random: np.random.Generator) -> Any:
    """As JAX would take it. Without x64 it has 32 bits at most."""
    if isinstance(leaf, jax.ShapeDtypeStruct):
        if is_key(leaf.dtype):
            return jax.numpy.zeros(leaf.shape, leaf.dtype)
        is_float = jax.numpy.issubdtype(leaf.dtype, np.floating)
        leaf = (random.standard_normal(leaf.shape) * is_float).astype(leaf.dtype)
    if isinstance(leaf, jax.core.Tracer):
        raise UsageError("an input is being traced; call halfulp outside jit, grad and vmap")
    if isinstance(leaf, jax.Array) and leaf.dtype == jax.dtypes.canonicalize_dtype(leaf.dtype, True):
        return leaf
    return jax.device_put(np.array(as_numpy(leaf)))


def _is_one_argument(function: Any, inputs: Any) -> bool:
    """A dict or a list holds the arguments, unless only the whole of it fits the function."""
    if type(inputs) not in (tuple, list) and not isinstance(inputs, Mapping):
        return not (
            isinstance(inputs, tuple) and _fits(function, inputs, {}) and not _fits(function, [inputs], {})
        )
    is_named = isinstance(inputs, Mapping) and all(isinstance(key, str) for key in inputs)
    spread = (
        is_named and _fits(function, (), inputs)
        if isinstance(inputs, Mapping)
        else _fits(function, inputs, {})
    )
    return not spread and _fits(function, [inputs], {})


def _fits(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    try:
        return accepts(function, *arguments, **keywords)
    # It has no signature.
    except ValueError:
        return True


def _argument_names(function: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = []
    names = [
        each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    rest = next((each.name for each in parameters if each.kind == each.VAR_POSITIONAL), "input")
    return [*names, *(f"{rest}_{at}" for at in range(count))][:count]


def _named_results(result: Any) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for path, leaf in flattened(result)[0]:
        if not is_array(leaf) and not isinstance(leaf, bool | int | float):
            continue
        name = ".".join(path)
        is_positional = bool(path) and path[0].isdigit()
        named[unused(f"output_{name}" if is_positional else name or "output", named)] = words_of(leaf)
    return named


def _call(function: Any, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


class Source:
    """Whatever is no array is fixed. The arrays in a function that is itself a pytree are parameters."""

    def __init__(self, function: Any, example_inputs: Any, invoke: Callable[..., Any] | None = None) -> None:
        """With `invoke`, the inputs are keywords, and `invoke(function, **inputs)` makes the call."""
        if not callable(function):
            raise DTypeError(f"from_jax takes a function of JAX arrays, but got {type(function).__name__}")
        if example_inputs is None:
            raise UsageError(
                "a JAX function needs example inputs: an array, a tuple or a dict of keyword arguments"
            )
        self._invoke, self.has_x64 = invoke or _call, bool(jax.config.jax_enable_x64)
        self.is_one_argument = invoke is None and _is_one_argument(function, example_inputs)
        arguments, keywords = self.arranged(example_inputs)
        self.leaves, self.structure = flattened((arguments, keywords))
        self._random, positional = np.random.default_rng(0), _argument_names(function, len(arguments))
        #: The position among `leaves` of each input.
        self.inputs: dict[str, int] = {}
        for at, ((group, first, *rest), leaf) in enumerate(self.leaves):
            if is_array(leaf):
                name = ".".join([positional[int(first)] if group == "0" else first, *rest])
                self.inputs[unused(name, self.inputs)] = at
        self._examples = {
            name: _example(self.leaves[at][1], self._random) for name, at in self.inputs.items()
        }
        self._hold(function)

    def _hold(self, function: Any) -> None:
        self._parts, self._function_structure = flattened(function)
        #: The position among the function's own leaves of each array.
        self.weights: dict[str, int] = {}
        for at, (path, leaf) in enumerate(self._parts):
            if is_array(leaf):
                self.weights[unused(".".join(path), {*self.inputs, *self.weights})] = at
        own = {name: _example(self._parts[at][1], self._random) for name, at in self.weights.items()}
        self._examples = {name: self._examples[name] for name in self.inputs} | own
        #: The inputs and then the weights, with random keys as their words.
        self.arrays = {name: words_of(each) for name, each in self._examples.items()}

    def arranged(self, inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.is_one_argument:
            return (inputs,), {}
        return ((), dict(inputs)) if isinstance(inputs, Mapping) else (tuple(inputs), {})

    def of(self, function: Any) -> Self:
        """Another function of the same arguments."""
        other = copy.copy(self)
        with jax.enable_x64(self.has_x64):
            other._hold(function)
        return other

    def __call__(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        def filled(structure: Any, leaves: Sequence[tuple[Path, Any]], places: Mapping[str, int]) -> Any:
            values = [leaf for _, leaf in leaves]
            for name, at in places.items():
                example = self._examples[name]
                impl = jax.random.key_impl(example) if is_key(example.dtype) else None
                values[at] = jax.random.wrap_key_data(arrays[name], impl=impl) if impl else arrays[name]
            return tree_util.tree_unflatten(structure, values)

        arguments, keywords = filled(self.structure, self.leaves, self.inputs)
        function = filled(self._function_structure, self._parts, self.weights)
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


def _failure(error: Exception) -> str:
    frames = [
        each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(_LIBRARIES)
    ]
    place = f" at {os.path.basename(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""
    reads = isinstance(error, jax.errors.ConcretizationTypeError | jax.errors.TracerIntegerConversionError)
    remedy = "; branch with lax.cond, or give what must be static as a Python number" if reads else ""
    return f"the function fails when JAX traces it{place}: {first_line(error).rstrip('.')}{remedy}"
