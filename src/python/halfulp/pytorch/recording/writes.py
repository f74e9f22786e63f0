"""What an operator writes, and the pure form of it: `add.Tensor` for `add_.Tensor` and `add.out`."""

import functools
from typing import Any

import torch
from torch import Tensor

from .steps import Invocation, tensors_in

_STATISTICS = ("running_mean", "running_var")


def _is_written(argument: Any) -> bool:
    return bool(argument.alias_info and argument.alias_info.is_write)


def written_by(call: Invocation) -> list[Tensor]:
    """Those whose elements it writes. A change of layout, as by `t_`, and running statistics do not count."""
    schema = call.target._schema
    if not schema.is_mutable or torch.Tag.inplace_view in call.target.tags or call.name == "set_":
        return []
    named = call.named()
    written = [each.name for each in schema.arguments if _is_written(each)]
    return tensors_in([named[name] for name in written if name not in _STATISTICS])


def _signature(target: Any) -> dict[str, str]:
    """A keyword that may be left out does not count, since a factory's `out` form lacks those."""
    return {
        each.name if each.kwarg_only else str(position): str(each.type)
        for position, each in enumerate(target._schema.arguments)
        if not each.is_out and not (each.kwarg_only and each.has_default_value())
    }


@functools.cache
def _pure_overload(target: Any) -> Any:
    name = target._schema.name.partition("::")[2]
    if name.startswith("__i"):
        name = f"__{name[3:]}"
    elif not name.endswith("__"):
        name = name.removesuffix("_")
    packet = getattr(getattr(torch.ops, target.namespace), name, None)
    overloads = [getattr(packet, each) for each in packet.overloads()] if packet else []
    # `div.out_mode` and `div.out` differ by a keyword alone.
    keywords = {each.name for each in target._schema.arguments if each.kwarg_only and not each.is_out}
    fitting = (
        each
        for each in overloads
        if not each._schema.is_mutable
        and _signature(each) == _signature(target)
        and keywords <= {argument.name for argument in each._schema.arguments}
    )
    return min(fitting, key=lambda each: len(each._schema.arguments), default=None)


@functools.cache
def is_made_of_writes(target: Any) -> bool:
    """Whether it has no pure form, and PyTorch defines it by other operators, as it does `fill_diagonal_`."""
    is_write = target._schema.is_mutable and torch.Tag.inplace_view not in target.tags
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return bool(is_write and _pure_overload(target) is None and target.has_kernel_for_dispatch_key(key))


def pure_form(call: Invocation) -> Invocation | None:
    target = _pure_overload(call.target)
    if target is None:
        return None
    outs = [each.name for each in call.target._schema.arguments if each.is_out]
    keywords = {name: value for name, value in call.keywords.items() if name not in outs}
    takes_dtype = any(each.name == "dtype" and each.kwarg_only for each in target._schema.arguments)
    if outs and takes_dtype and keywords.get("dtype") is None:
        # A reduction or a factory works in the dtype of its `out`.
        keywords["dtype"] = call.keywords[outs[0]].dtype
    return Invocation(target, call.arguments, keywords)


def running_statistics(call: Invocation) -> list[Tensor]:
    """The mean and the variance, if the call updates them. Most schemas admit to no such write."""
    named = call.named() if "_norm" in call.name else {}
    updates = named.get("training") or named.get("use_input_stats") or call.name == "_batch_norm_with_update"
    return tensors_in([named.get(name) for name in _STATISTICS]) if updates else []
