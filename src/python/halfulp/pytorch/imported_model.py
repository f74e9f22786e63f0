"""The model that `from_torch` gives."""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from typing import Any

from ..arrays import ArrayLike, pairs_as_bytes
from ..errors import UsageError
from ..model import Inputs, Model
from ..network import GivenParameters, Network


@dataclasses.dataclass(frozen=True)
class CallForm:
    """How the source was called. Each path is of a leaf, and starts with a position or a keyword."""

    #: The names of the inputs.
    inputs: dict[tuple[str, ...], str]
    #: What the other leaves were, as text. None for one that cannot be compared.
    settings: dict[tuple[str, ...], str | None]


class ImportedModel(Model):
    """Beside arrays by name, it takes arguments in the form of the examples, however they were nested."""

    def __init__(self, network: Network, form: CallForm) -> None:
        super().__init__(network)
        self._form = form

    def __reduce__(self) -> tuple[Callable[..., Model], tuple[Any, ...]]:
        return ImportedModel, (self._origin, self._form)

    def traced(self, inputs: Inputs, parameters: GivenParameters) -> Any:
        """Its source imported for a judge, if it is bound to values and has that source. Otherwise None."""
        return None

    def _named(self, inputs: Inputs) -> Mapping[str, ArrayLike]:
        return pairs_as_bytes(self._by_form(inputs))

    def _by_form(self, inputs: Inputs) -> Mapping[str, ArrayLike]:
        form = self._form
        is_flat = not form.settings and all(len(path) == 1 for path in form.inputs)
        # A pickle may be opened where there is no PyTorch.
        if is_flat or "torch" not in sys.modules or not isinstance(inputs, Mapping | tuple | list):
            return super()._named(inputs)
        from .recording.nesting import Nesting

        given = {each.path: each.value for each in Nesting(inputs).leaves}
        if not form.inputs.keys() <= given.keys() <= form.inputs.keys() | form.settings.keys():
            return super()._named(inputs)
        for path, fixed in form.settings.items():
            if path in given and fixed not in (None, repr(given[path])):
                raise UsageError(
                    f"{'.'.join(path)} is {given[path]!r}, but the model was imported for {fixed}; "
                    "call from_torch with these inputs"
                )
        return {name: given[path] for path, name in form.inputs.items()}
