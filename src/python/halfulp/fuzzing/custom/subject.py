"""A rule and its reference as the user gave them, and what was asked about them."""

import inspect
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...arrays import DTypeLike
from ...errors import DTypeError, UsageError
from ...frameworks import is_instance
from ...network import Path
from ...testing.arguments import Arguments
from .case import Case
from .framework import Framework
from .judge import Judge


class Settings(NamedTuple):
    """The keywords of `fuzz`."""

    wrt: Collection[int | str] | None = None
    dtypes: DTypeLike | Sequence[DTypeLike] = None
    second: bool = True
    strict: bool = False
    profile: Path | Mapping[str, Any] | None = None


def packages_of(rule: Any) -> set[str]:
    """Those of torch and jax that its class comes from."""
    owner = getattr(rule, "__self__", rule)
    kinds = (owner if isinstance(owner, type) else type(owner)).__mro__
    return {kind.__module__.partition(".")[0] for kind in kinds} & {"torch", "jax"}


def frameworks_for(rule: Any, arrays: Sequence[Any]) -> list[Framework]:
    """Several, if it is a plain function that is given no arrays."""
    packages = packages_of(rule)
    tensors = [each for each in arrays if is_instance(each, "torch", "Tensor")]
    packages |= {"torch"} if tensors else {"jax" for each in arrays if is_instance(each, "jax", "Array")}
    chosen = packages or sys.modules.keys()
    found: list[Framework] = []
    if "torch" in chosen:
        from .torch_rules import Torch

        found.append(Torch(tensors[0].device if tensors else None))
    if "jax" in chosen:
        from .jax_rules import Jax

        found.append(Jax())
    return found


class Subject:
    def __init__(self, framework: Framework, rule: Any, reference: Any, settings: Settings) -> None:
        for role, each in (("rule", rule), ("reference", reference)):
            if not callable(each):
                raise DTypeError(f"the {role} must be a function, but is {type(each).__name__}")
        self.framework, self.settings = framework, settings
        function, self._of_rule = framework.written_as(rule)
        truth, self._of_reference = framework.written_as(reference)
        self.judge = Judge(framework, function, truth, settings.profile, self.label)

    def label(self, name: str) -> str:
        """With the parameter's name in place of the position that `Arguments` gives."""
        stem, _, rest = name.partition("_")
        position, separator, inner = rest.partition("_")
        parameters = self._of_rule or self._of_reference or []
        is_known = stem == "input" and position.isdigit() and int(position) < len(parameters)
        return f"{parameters[int(position)].name}{separator}{inner}" if is_known else name

    def placeholders(self) -> Arguments:
        """For each parameter that either side requires: the other's default if it has one, else floats."""
        known = [each for each in (self._of_rule, self._of_reference) if each is not None]
        if not known:
            raise UsageError("neither function says what parameters it has; give example inputs")
        count = max(sum(each.default is each.empty for each in listed) for listed in known)
        arguments = []
        for at in range(max(count, 1)):
            defaults = (listed[at].default for listed in known if at < len(listed))
            given = [each for each in defaults if each is not None and each is not inspect.Parameter.empty]
            arguments.append(given[0] if given else np.array([0.3, 0.8, 0.5, 0.7, 0.4], np.float32))
        return Arguments(tuple(arguments))

    def asked_for(self, case: Case, marked: Collection[str]) -> list[str] | None:
        """The places that `wrt` names, or else those that are `marked` with `requires_grad`, if any."""
        wrt = self.settings.wrt
        if wrt is None:
            names = list(marked)
        else:
            names = []
            for key in [wrt] if isinstance(wrt, int | str) else wrt:
                stem = f"input_{key}_" if isinstance(key, int) else f"{key}_"
                floats = (name for name, own in case.first_names.items() if own in case.floats)
                found = [
                    name
                    for name in floats
                    if key in (name, self.label(name))
                    or (isinstance(key, int) and f"{name}_".startswith(stem))
                ]
                if not found:
                    labels = ", ".join(map(self.label, case.floats))
                    raise UsageError(f"wrt has {key!r}, but the floating-point operands are {labels}")
                names += found
        return names or None
