"""What a backend is asked to compute."""

import dataclasses
from typing import TYPE_CHECKING, Self

from ..arrays import Array, ArrayLike, to_array
from ..cotangents import seed_of
from ..errors import DTypeError, UsageError
from ..graph import Node
from ..model import Inputs, Model
from ..network import GivenParameters, Network, opened
from ..run import Parameters

if TYPE_CHECKING:
    from ..pytorch.importing import Imported

#: Before a value's name, it names the gradient by that value.
GRADIENT = "grad/"


@dataclasses.dataclass(frozen=True)
class Job:
    model: Model
    #: Every input that was given, in the model's dtypes.
    inputs: dict[str, Array]
    #: The model at the shapes of the inputs, and those of the inputs that it does not hold as constants.
    network: Network
    feeds: dict[str, Array]
    parameters: Parameters
    #: Whether `parameters` are the model's own.
    has_initial_parameters: bool
    #: Whether named intermediates are wanted besides the outputs. They let `check` say where an error arose.
    intermediates: bool = True
    #: The value whose gradients are wanted, and their seed, of its shape and dtype.
    grad: str | None = None
    cotangent: Array | None = None
    #: Where `check` was given a torch module: that module, and how the network corresponds to it.
    imported: "Imported | None" = dataclasses.field(default=None, repr=False)

    @classmethod
    def of(
        cls,
        model: Model | Network,
        inputs: Inputs = None,
        *,
        parameters: GivenParameters = None,
        intermediates: bool = True,
    ) -> Self:
        model = Model(model) if isinstance(model, Network) else model
        if not isinstance(model, Model):
            raise DTypeError(
                f"a backend runs a model or a network, but got {type(model).__name__}; use load or from_torch"
            )
        tensors, parameters = model._tensors(inputs), opened(parameters)
        network, feeds = model.bind({name: to_array(tensor) for name, tensor in tensors.items()}, parameters)
        baked = {
            name: value for name in tensors.keys() - feeds if (value := network.node(name).value) is not None
        }
        given = network._given(model._portable(parameters, network))
        whole = network.parameters() if given is None else Parameters(given, network)
        return cls(model, feeds | baked, network, feeds, whole, given is None, intermediates)

    def differentiating(self, grad: str | None, cotangent: ArrayLike = None) -> Self:
        """A scalar needs no `cotangent`. One of rank 0 stands for each element."""
        if grad is None:
            if cotangent is not None:
                raise UsageError("a cotangent needs grad, which names the value to differentiate")
            return self
        node = self.network.node(grad)
        return dataclasses.replace(
            self, grad=grad, cotangent=seed_of(grad, node.dtype, node.shape, cotangent)
        )

    def value_names(self) -> dict[str, int]:
        """The values to return, with their nodes' numbers."""
        names, nodes = self.network.names, self.network.nodes
        wanted = {name: names[name] for name in self.network.output_names}
        if self.intermediates:
            wanted |= {name: number for name, number in names.items() if nodes[number].operands}
        return wanted

    def leaf(self, node: Node) -> Array:
        """The value of a constant, a parameter or an input."""
        value = (
            self.parameters[node.symbol]
            if node.operation == "parameter"
            else self.feeds.get(node.name, node.value)
        )
        if value is None:
            raise UsageError(f"the input {node.name!r} has no default; give it a value")
        return value
