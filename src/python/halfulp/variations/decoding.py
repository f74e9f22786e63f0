"""Calls a causal model as generation does: on the first tokens, and then on one at a time with its cache."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from ..arrays import Array, as_numpy
from ..pytorch.recording.calls import unwrapped
from ..pytorch.recording.nesting import Nesting
from ..pytorch.recording.source import Source, named_outputs
from .runners import NotCausalError
from .tokens import Decoded, Part
from .trace import Trace

_TOKENS = ("decoder_input_ids", "decoder_inputs_embeds", "input_ids", "inputs_embeds")
#: The loss is of the whole sequence, and a step has no other logits than its own.
_DROPPED = ("labels", "logits_to_keep")


def _signature(source: Source) -> inspect.Signature:
    is_module = source.function is source.module
    return inspect.signature(unwrapped(source.module).forward if is_module else source.function)


def cache_keyword(source: Source) -> str | None:
    """The parameter that takes the cache, such as `cache`, `cache_params` or `past_key_values`."""
    try:
        names = _signature(source).parameters
    except ValueError:  # torch's built-in functions have none
        return None
    words = {name: set(name.split("_")) for name in names}
    found = (name for name in names if words[name] & {"cache", "past"})
    return next((name for name in found if not words[name] & {"use", "position", "len", "length"}), None)


class Decoder:
    def __init__(self, source: Source, call: Callable[[Mapping[str, Any]], tuple[Trace, Any]]) -> None:
        """`call` takes keyword arguments, and also gives what the code returned."""
        if (keyword := cache_keyword(source)) is None:
            raise NotCausalError("the code takes no cache")
        self._keyword, self._call_with = keyword, call
        arguments, keywords = source._nesting.rebuilt(source.arguments)
        signature = _signature(source)
        given = dict(signature.bind_partial(*arguments).arguments) | keywords
        self._given = {name: each for name, each in given.items() if name not in _DROPPED}
        if "use_cache" in signature.parameters:
            self._given["use_cache"] = True
        tensors = [name for name, each in self._given.items() if isinstance(each, Tensor) and each.ndim > 1]
        tokens = next((name for name in (*_TOKENS, *tensors) if name in tensors), None)
        if tokens is None:
            raise NotCausalError("no input has the axes [batch, tokens]")
        #: Beside an encoder, only the decoder's inputs are cut.
        self._prefix = "decoder_" if tokens.startswith("decoder_") else ""
        self._count, self._length = self._given[tokens].shape[:2]
        config = getattr(unwrapped(source.module), "config", None)
        if getattr(config, "is_encoder_decoder", False) and not self._prefix:
            raise NotCausalError("the decoder's tokens are not among the inputs; give decoder_input_ids")
        self._is_token = self._find_tokens()
        # Padding that every row ends in is not decoded.
        self._end = int(max(np.flatnonzero(self._is_token.any(0)), default=-1)) + 1
        if self._end < 2:
            raise NotCausalError("the inputs have one token, and a prefill and a step need two")

    def _find_tokens(self) -> Array:
        masks = (each for name, each in self._given.items() if self._is_mask(name))
        mask = next(masks, None)
        if mask is None:
            return np.ones((self._count, self._length), bool)
        if mask.ndim > 2:
            # A token attends to itself.
            mask = mask[..., -self._length :].diagonal(0, -2, -1).reshape(len(mask), -1, self._length)[:, 0]
            mask = mask > -1e4 if mask.is_floating_point() else mask
        return np.broadcast_to(as_numpy(mask[:, -self._length :] != 0), (self._count, self._length))

    def _is_mask(self, name: str) -> bool:
        value = self._given[name]
        is_own = name.startswith(self._prefix) and not name.startswith(("encoder_", "cross_"))
        return is_own and "mask" in name and isinstance(value, Tensor) and value.ndim > 1

    def _cut(self, name: str, start: int, stop: int) -> Any:
        value = self._given[name]
        if not isinstance(value, Tensor) or not name.startswith(self._prefix) or name.startswith("encoder_"):
            return value
        if self._is_mask(name):
            # Its last axis covers the tokens in the cache too.
            value = value[..., : value.shape[-1] - self._length + stop]
            has_queries = value.ndim > 2 and value.shape[-2] == self._length
            return (value[..., start:stop, :] if has_queries else value).contiguous()
        axis = value.ndim - 1 if "position" in name else 1
        if 0 <= axis < value.ndim and value.shape[axis] == self._length:
            return value.narrow(axis, start, stop - start).contiguous()
        return value

    def _call(self, start: int, stop: int, cache: Any = None) -> tuple[Trace, Any]:
        keywords = {name: self._cut(name, start, stop) for name in self._given}
        return self._call_with(keywords | ({self._keyword: cache} if start else {}))

    def _cache_in(self, result: Any) -> Any:
        """Under the name of its parameter, or else the last part of a tuple."""
        if isinstance(result, tuple | list) and not hasattr(result, self._keyword):
            objects = [each for each in result if Nesting(each).held]
            cache = objects[0] if objects else result[-1] if len(result) > 1 else None
        else:
            cache = (
                result.get(self._keyword)
                if isinstance(result, Mapping)
                else getattr(result, self._keyword, None)
            )
        if cache is None:
            raise NotCausalError("the code returns no cache")
        return cache

    def run(self, steps: int) -> Decoded:
        stops = range(max(self._end - steps, 1), self._end + 1)
        whole, _ = self._call(0, self._length)
        parts: list[Part] = []
        cache, state = None, set[str]()
        for start, stop in zip([0, *stops], stops, strict=False):
            trace, result = self._call(start, stop, cache)
            parts.append(Part(trace, start, stop))
            cache = self._cache_in(result)
            held = {id(each.value) for each in Nesting(cache).leaves}
            state |= {name for name, each in named_outputs(result).items() if id(each) in held}
        return Decoded(whole, parts, self._is_token, state)
