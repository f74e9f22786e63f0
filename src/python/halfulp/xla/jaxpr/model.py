"""The model that `from_jax` gives."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ... import _core
from ...arrays import Array, ArrayLike, array
from ...errors import UsageError
from ...lending import Importer
from ...model import Inputs, Model
from ...network import Network
from .importing import Imported
from .source import flattened, is_array, words_of


class _Rebinding(Importer):
    """For a function whose loops depend on values."""

    def __init__(self, imported: Imported) -> None:
        plain = Model(imported.network)
        self._imported, self.inputs, self.outputs = imported, plain.inputs, plain.output_names

    def network(
        self, given: Mapping[str, Array], dimensions: Mapping[str, int], zero_annihilates: bool
    ) -> tuple[Network, Sequence[str]]:
        examples, binding = self._imported.examples, self._imported.first
        # A run refuses an input of another shape, with a better message than a step would.
        given = examples | {name: each for name, each in given.items() if each.shape == examples[name].shape}
        if any(
            given[name].tobytes() != examples[name].tobytes() for name in binding.consulted if name in given
        ):
            binding = self._imported.bind(given)
        return binding.network, binding.consulted


def _static_fields(structure: Any) -> Iterator[Any]:
    """What the nodes of a pytree hold beside their leaves, such as a module's flags."""
    node = structure.node_data()
    if node is not None and not issubclass(node[0], tuple | list | Mapping):
        yield node[1]
    for child in structure.children():
        yield from _static_fields(child)


def _is_same(given: Any, fixed: Any) -> bool:
    try:
        return given is fixed or bool(not is_array(given) and given == fixed)
    # It holds arrays.
    except ValueError:
        return False


class JaxModel(Model):
    """Beside arrays by name, it takes arguments in the form of the examples. Its pickle takes only the former."""

    def __init__(self, imported: Imported) -> None:
        super().__init__(imported.network)
        self.imported = imported
        if imported.first.consulted:
            self._handle = _core.lent_model(_Rebinding(imported))

    def __reduce__(self) -> tuple[Callable[..., Model], tuple[Any, ...]]:
        return Model, (self.imported.network,)

    def _named(self, inputs: Inputs) -> Mapping[str, ArrayLike]:
        named = self._by_form(inputs) or super()._named(inputs)
        return {name: self._as_jax_takes(words_of(each)) for name, each in named.items()}

    def _as_jax_takes(self, given: ArrayLike) -> ArrayLike:
        is_narrowed = not self.imported.source.has_x64 and getattr(given, "dtype", None) == np.float64
        return array(given, "f32") if is_narrowed else given

    def _by_form(self, inputs: Inputs) -> Mapping[str, ArrayLike] | None:
        source = self.imported.source
        if inputs is None or not (source.is_one_argument or isinstance(inputs, Mapping | tuple | list)):
            return None
        examples, paths = (
            dict(source.leaves),
            {source.leaves[at][0]: name for name, at in source.inputs.items()},
        )
        is_wrapped = source.is_one_argument and type(inputs) in (tuple, list) and len(inputs) == 1
        for form in (inputs, *(inputs if is_wrapped else ())):
            try:
                leaves, structure = flattened(source.arranged(form))
            # Its keys are values or symbols, which have no order.
            except (TypeError, ValueError):
                return None
            given = dict(leaves)
            if paths.keys() <= given.keys() <= examples.keys() and not any(
                isinstance(given[each], str | os.PathLike) for each in paths
            ):
                break
        else:
            return None
        for path in given.keys() - paths.keys():
            if not _is_same(given[path], examples[path]):
                raise UsageError(
                    f"argument {'.'.join(path[1:])} is {given[path]!r}, but the model was imported for "
                    f"{examples[path]!r}; call from_jax with these inputs, or give it as an array"
                )
        fields, fixed = list(_static_fields(structure)), list(_static_fields(source.structure))
        if fields and not _is_same(fields, fixed):
            raise UsageError(
                "an argument has other static fields than its example; call from_jax with these inputs"
            )
        return {name: given[path] for path, name in paths.items()}
