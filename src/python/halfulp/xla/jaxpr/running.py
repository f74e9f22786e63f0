"""Runs a function of named arrays in JAX, under `jit`, with its gradients."""

import collections
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax

from ...arrays import Array, array, is_floating, is_storage_only

Arrays = dict[str, Any]


class Results(NamedTuple):
    values: dict[str, Array]
    gradients: dict[str, Array]


def differentiable(arrays: Mapping[str, Any]) -> list[str]:
    return [
        name for name, each in arrays.items() if is_floating(each.dtype) and not is_storage_only(each.dtype)
    ]


def compiled(
    function: Callable[[Arrays], Arrays], wrt: Collection[str] = ()
) -> Callable[[Arrays, Arrays], Results]:
    """A function of the arrays, and of cotangents for the results that are to be differentiated."""

    def compute(arrays: Arrays, cotangents: Arrays) -> tuple[Arrays, Arrays]:
        def forward(varied: Arrays) -> tuple[Arrays, Arrays]:
            results = function(arrays | varied)
            return {name: results[name] for name in cotangents}, collections.OrderedDict(results)

        if not cotangents:
            return forward({})[1], {}
        targets, pullback, results = jax.vjp(forward, {name: arrays[name] for name in wrt}, has_aux=True)
        seeds = {name: cotangents[name].astype(each.dtype) for name, each in targets.items()}
        return results, pullback(seeds)[0]

    jitted = jax.jit(compute)
    return lambda *given: Results(*({name: array(x) for name, x in each.items()} for each in jitted(*given)))
