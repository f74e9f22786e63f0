"""Whose a `custom_jvp` or a `custom_vjp` is, and which it is."""

import os
import sys
from typing import Any

import jax

from .planning import KERNELS
from .programs import CUSTOM_CALLS, JAX_FOLDER, Program, Step, is_jaxs


def _about(step: Step) -> tuple[Any, Any]:
    """JAX's notes on the function and on its rule."""
    params = step.params
    return params["call_jaxpr"].jaxpr.debug_info, params.get("bwd", params.get("jvp_jaxpr_fun")).debug_info


def _module_of(about: Any) -> Any:
    """Of a function of JAX."""
    path = os.path.splitext(about.func_filename.removeprefix(JAX_FOLDER))[0]
    return sys.modules.get("jax." + path.replace(os.sep, "."))


def is_users(step: Step) -> bool:
    """JAX's own rules define the derivatives of its functions, also where their steps have none."""
    if step.name not in CUSTOM_CALLS:
        return False
    function, rule = _about(step)
    if not is_jaxs(rule) or not is_jaxs(function):
        return True
    if _module_of(rule) is not sys.modules[jax.custom_jvp.__module__]:
        return False
    # `defjvps` hides whose the rule is. A user may have given one to a function of JAX.
    has_its_own = isinstance(getattr(_module_of(function), function.func_name, None), jax.custom_jvp)
    return not has_its_own or [each.name for each in step.bodies["call_jaxpr"][0].steps] == [step.name]


def description(step: Step) -> str:
    if step.name not in CUSTOM_CALLS:
        return f"JAX's rule for {step.name}"
    return f"the {step.name.removesuffix('_call')} of {_about(step)[0].func_name}"


def users_rules(program: Program) -> set[object]:
    """Each by where its function and its rule are written."""
    return {
        tuple(each.func_src_info for each in _about(step)) for step in program.all_steps() if is_users(step)
    }


def kernel_without_rule(program: Program) -> str | None:
    """The name of one that no custom rule encloses."""
    for step in program.steps:
        if step.name in KERNELS:
            return step.name
        bodies = () if step.name in CUSTOM_CALLS else (body for each in step.bodies.values() for body in each)
        if found := next(filter(None, map(kernel_without_rule, bodies)), None):
            return found
    return None
