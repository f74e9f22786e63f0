"""Importers in Python behind a `Model`, which imports again for other shapes and other deciding values."""

import abc
from collections.abc import Mapping, Sequence

from . import _core
from .arrays import Array, dtype_name, to_arrays
from .model import Input
from .network import Network


class Importer(abc.ABC):
    """`_core.lent_model(importer)` is the handle of its model."""

    inputs: Sequence[Input]
    outputs: Sequence[str]

    @abc.abstractmethod
    def network(
        self, given: Mapping[str, Array], dimensions: Mapping[str, int], zero_annihilates: bool
    ) -> tuple[Network, Sequence[str]]:
        """For some of the inputs, whose shapes are not checked yet. Also those whose values it looked at."""

    def declared(self) -> list[tuple[str, str, list[int], list[str]]]:
        return [
            (
                each.name,
                dtype_name(each.dtype),
                [-1 if isinstance(extent, str) else extent for extent in each.shape],
                [extent if isinstance(extent, str) and extent != "?" else "" for extent in each.shape],
            )
            for each in self.inputs
        ]

    def lend(
        self, given: Mapping[str, _core.Tensor], dimensions: Mapping[str, int], zero_annihilates: bool
    ) -> tuple[_core.Network, list[str]]:
        network, consulted = self.network(to_arrays(given), dimensions, zero_annihilates)
        return network._handle, list(consulted)
