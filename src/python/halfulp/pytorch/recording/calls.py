"""Follows the calls of submodules, and names their results. The import and the capture both go by this."""

import collections
import contextlib
import dataclasses
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ...names import INPUT
from .steps import ModuleResult

#: The attributes in which `torch.compile`, activation checkpointing and FSDP hold what they wrap.
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")


def _wrapped_as(module: Module) -> str | None:
    is_parallel = isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel)
    return "module" if is_parallel else next((each for each in _WRAPPED if each in module._modules), None)


def unwrapped(module: Module) -> Module:
    while attribute := _wrapped_as(module):
        module = module.get_submodule(attribute)
    return module


def submodules(module: Module, path: str = "") -> Iterator[tuple[str, Module]]:
    """With itself, under every path. One of PyTorch's wrappers stands for what it wraps, and adds no name."""
    yield path, module
    for name, child in unwrapped(module)._modules.items():
        if child is not None:
            yield from submodules(child, f"{path}.{name}" if path else name)


def named_state(root: Module, role: str) -> Iterator[tuple[str, Tensor]]:
    """The tensors whose `role` is "parameter" or "buffer", under every path of `submodules`."""
    for path, module in submodules(root):
        own = getattr(unwrapped(module), f"named_{role}s")
        yield from own(path, recurse=False, remove_duplicate=False)


def tie_of(parameter: Tensor) -> Any:
    """Equal for parameters that are one, or that have the same memory."""
    if torch.nn.parameter.is_lazy(parameter) or not is_dense(parameter) or not parameter.data_ptr():
        return id(parameter)
    return parameter.data_ptr(), parameter.dtype, parameter.shape, parameter.stride()


def is_dense(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout is torch.strided and not value.is_nested


def parts_of(result: Any, name: str = "") -> dict[str, Tensor]:
    """By what follows the call in their names: nothing for a bare tensor, else as ":1", ":1.0" or ":key"."""
    if isinstance(result, Tensor):
        return {name: result}
    members: Any = ()
    if isinstance(result, tuple | list):
        members = enumerate(result)
    elif isinstance(result, Mapping):
        members = result.items()
    elif isinstance(result, types.SimpleNamespace):
        members = vars(result).items()
    # The compiler cannot trace that question, and would break its graph.
    elif not torch.compiler.is_dynamo_compiling() and dataclasses.is_dataclass(result):
        members = [(each.name, getattr(result, each.name)) for each in dataclasses.fields(result)]
    parts: dict[str, Tensor] = {}
    for key, member in members:
        parts.update(parts_of(member, f"{name}.{key}" if name else f":{key}"))
    return parts


def _keyword_of_first(module: Module) -> str:
    """By the class, since a patched `forward` often takes only *args and **kwargs."""
    return next(iter([*inspect.signature(type(unwrapped(module)).forward).parameters][1:]), "")


def _is_layer(module: Module) -> bool:
    """An activation or a dropout often writes or returns its argument, which then has no part of its own."""
    inner = unwrapped(module)
    return bool(inner._modules or inner._parameters)


def first_argument(arguments: Sequence[Any], keywords: Mapping[str, Any], keyword: str) -> Tensor | None:
    """If it is a tensor of floats. `keyword` is that of the first parameter."""
    first = arguments[0] if arguments else keywords.get(keyword)
    return first if first is not None and is_dense(first) and first.is_floating_point() else None


def replacing(old: Tensor, new: Tensor, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Everywhere, since attention asks whether its query is its key."""
    return (
        tuple(new if each is old else each for each in arguments),
        {key: new if each is old else each for key, each in keywords.items()},
    )


class ModuleCalls:
    def __init__(self, report: Callable[[ModuleResult], None]) -> None:
        self._report = report
        self._counts: collections.Counter[str] = collections.Counter()
        #: The path, the class and the name of each call that has not returned.
        self._open = [("", "", "")]
        self._paths: dict[Module, list[str]] = {}

    @property
    def innermost(self) -> tuple[str, str]:
        """Its path and its class."""
        return self._open[-1][:2]

    def enter(self, paths: Sequence[str], kind: str, argument: Tensor | None = None) -> None:
        """A module with several paths takes those under its caller in turn."""
        caller = self.innermost[0]
        near = [path for path in paths if path.startswith(f"{caller}.")] or paths
        path = min(near, key=self._counts.__getitem__)
        call = f"{path}@{self._counts[path]}" if self._counts[path] else path
        self._counts[path] += 1
        self._open.append((path, kind, call))
        if argument is not None:
            self._report(ModuleResult(call, {call + INPUT: argument}, input_of=path))

    def leave(self, result: Any) -> None:
        # `output[0]` of a ModelOutput is its first field.
        keys = enumerate(result) if isinstance(result, Mapping) else ()
        self.leave_with(parts_of(result), {f":{at}": f":{key}" for at, key in keys})

    def leave_with(self, parts: Mapping[str, Tensor], aliases: Mapping[str, str]) -> None:
        *_, call = self._open.pop()
        others = {call + alias: call + part for alias, part in aliases.items() if part in parts}
        self._report(ModuleResult(call, {call + part: each for part, each in parts.items()}, others))

    def _before(self, module: Module, arguments: Any, keywords: Any, keyword: str | None) -> Any:
        """With a `keyword`, the module gets an alias of its first argument that nothing else reads."""
        first = None if keyword is None else first_argument(arguments, keywords, keyword)
        alias = (
            torch.ops.aten.alias.default(first) if first is not None and torch.is_grad_enabled() else first
        )
        if module in self._paths:
            self.enter(self._paths[module], type(unwrapped(module)).__name__, alias)
        return None if first is None or alias is None else replacing(first, alias, arguments, keywords)

    def _after(self, module: Module, _: Any, result: Any) -> None:
        if module in self._paths:
            self.leave(result)

    @contextlib.contextmanager
    def watching(self, root: Module, names_inputs: bool = False) -> Iterator[None]:
        """Outside the user's own hooks: it sees what the caller gives, and what the caller gets."""
        self._paths = {}
        for path, module in submodules(root):
            if path and not isinstance(module, torch.jit.ScriptModule):
                self._paths.setdefault(module, []).append(path)
        with contextlib.ExitStack() as hooks:
            for module in self._paths:
                keyword = _keyword_of_first(module) if names_inputs and _is_layer(module) else None
                self._hook(module, keyword, hooks)
            yield

    def _hook(self, module: Module, keyword: str | None, hooks: contextlib.ExitStack) -> None:
        def before(called: Module, arguments: Any, keywords: Any) -> Any:
            return self._before(called, arguments, keywords, keyword)

        hooks.enter_context(module.register_forward_pre_hook(before, prepend=True, with_kwargs=True))
        hooks.enter_context(module.register_forward_hook(self._after, always_call=True))
