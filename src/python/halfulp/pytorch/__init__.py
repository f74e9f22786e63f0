"""PyTorch modules as models."""

from collections.abc import Sequence
from typing import Any

from ..arrays import ArrayLike
from ..errors import require, running
from ..model import Model
from ..progress import shown
from .imported_model import ImportedModel


@shown("capturing")
def capture(
    module: Any, inputs: Any, *, grad: str | None = None, cotangent: ArrayLike = None, progress: bool = True
) -> dict[str, Any]:
    """Runs a torch module on its own device, and gives what `check` needs to judge it layer by layer.

    These are torch tensors on the CPU, under the names that `from_torch` gives: the inputs, each layer's
    first argument, each submodule's result, and the outputs. With `grad`, which names an output, there are
    the gradients of that as grad/<name>. No two share memory, so any format can store them.

    The module is only called, so it may hold any kernel. It, the inputs and the random generators are left as
    they were. A long call shows a bar unless `progress` is False.
    """
    with running("torch"):
        from .capturing import on_its_device, separate, tensors_of

        return separate(tensors_of(on_its_device(module, inputs), grad, cotangent))


def from_torch(
    module: Any, example_inputs: Any = None, *, output_names: Sequence[str] | None = None
) -> Model:
    """A module, a function of tensors or an `ExportedProgram` as a model, at the shapes of the examples.

    `example_inputs` is a tensor, a tuple of arguments or a dict of keyword arguments. Inputs have the names
    of the arguments, parameters and buffers those of the module, and each submodule's output is named by its
    path. Outputs are named by their keys or fields, else "output", or "output_0", "output_1" and so on.

    The model is compared with the source on the examples, and refused if it is another function. The source,
    the examples and the random generators are left as they were.

    Where shapes or branches depend on values, the model keeps the source, and binds again for inputs that
    give others. What it saves or pickles is one binding, which refuses such inputs.
    """
    require("torch")
    from .routing import convert, verified
    from .routing.model import BoundModel

    imported = verified(convert(module, example_inputs, output_names))
    if imported.binding.reads:
        return BoundModel(imported)
    return ImportedModel(imported.network, imported.source.form)
