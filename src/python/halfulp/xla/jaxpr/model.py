"""The model that `from_jax` gives."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import _core
from ...arrays import Array, ArrayLike, array
from ...frameworks import words_of
from ...lending import Importer
from ...model import Inputs, Model
from ...network import Network
from .forms import Form

if TYPE_CHECKING:
    from .importing import Imported


class _Rebinding(Importer):
    """For a function whose loops depend on values."""

    def __init__(self, imported: "Imported") -> None:
        plain = Model(imported.network)
        self._imported, self.inputs, self.outputs = imported, plain.inputs, plain.output_names

    def network(
        self, given: Mapping[str, Array], dimensions: Mapping[str, int], zero_annihilates: bool
    ) -> tuple[Network, Sequence[str]]:
        examples, binding = self._imported.examples, self._imported.first
        # A run refuses an input of another shape, with a better message than a step would.
        given = examples | {name: each for name, each in given.items() if each.shape == examples[name].shape}
        if any(
            given[name].tobytes() != examples[name].tobytes() for name in given.keys() & binding.consulted
        ):
            binding = self._imported.bind(given)
        return binding.network, binding.consulted


class FormedModel(Model):
    """Beside arrays by name or in order, it takes arguments in the form of the examples."""

    def __init__(self, network: Network, form: Form, has_x64: bool) -> None:
        super().__init__(network)
        self._form, self._has_x64 = form, has_x64

    def __reduce__(self) -> tuple[Callable[..., Model], tuple[Any, ...]]:
        return FormedModel, (self._origin, self._form, self._has_x64)

    def arrays_in(self, inputs: Inputs) -> Mapping[str, ArrayLike] | None:
        """By name, if `inputs` have the form of the examples."""
        return self._form.arrays_in(inputs) if "jax" in sys.modules else None

    def _named(self, inputs: Inputs) -> Mapping[str, ArrayLike]:
        named = self.arrays_in(inputs)
        named = super()._named(inputs) if named is None else named
        return {name: self._as_jax_takes(words_of(each)) for name, each in named.items()}

    def _as_jax_takes(self, given: ArrayLike) -> ArrayLike:
        is_narrowed = not self._has_x64 and getattr(given, "dtype", None) == np.float64
        return array(given, "f32") if is_narrowed else given


class JaxModel(FormedModel):
    """It keeps its import, which its pickle does not."""

    def __init__(self, imported: "Imported") -> None:
        super().__init__(imported.network, imported.source.form, imported.source.has_x64)
        self.imported = imported
        if imported.first.consulted:
            self._handle = _core.lent_model(_Rebinding(imported))
