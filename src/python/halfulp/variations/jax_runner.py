"""A JAX function that is imported for each shape, which gives its inner values their names."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from .. import backends
from ..arrays import Array
from ..errors import running
from ..names import COMPILED
from ..xla.jaxpr import import_function
from ..xla.jaxpr.jobs import run_job
from .runners import Evaluation, FunctionRunner
from .trace import Trace


class JaxRunner(FunctionRunner):
    def __init__(self, function: Callable[..., Any], inputs: Any, evaluation: Evaluation) -> None:
        super().__init__(function, inputs)
        self._evaluation = evaluation
        self._is_verified = False

    def run(self, inputs: Mapping[str, Array], after: int = 0) -> Trace:
        packed = self._arguments.packed(self._given(inputs))
        runs_itself = self._evaluation.backend is backends.jax
        model = import_function(self._function, packed, is_verified=not (runs_itself or self._is_verified))
        self._is_verified = True

        def itself(job: backends.Job) -> dict[str, Array]:
            """The outputs are those of the run in which nothing is watched."""
            with running("jax"):
                tensors = run_job(job, self._function, packed, model.imported).tensors
            whole = {
                name.removeprefix(COMPILED): tensors[name] for name in tensors if name.startswith(COMPILED)
            }
            return {name: each for name, each in tensors.items() if not name.startswith(COMPILED)} | whole

        evaluation = (
            dataclasses.replace(self._evaluation, backend=itself) if runs_itself else self._evaluation
        )
        return evaluation(model, model.imported.examples)
