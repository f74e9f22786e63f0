"""Models: networks with named inputs and outputs, whose axes may still be dynamic."""

import dataclasses
import functools
import os
import pathlib
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, Unpack

import numpy as np

from . import _core, trees
from .arrays import DTYPES, Array, ArrayLike, is_literal, to_array, to_tensor, type_text
from .display import Row, Tabular, counted
from .errors import DTypeError, UsageError, expect
from .files import load_tensors
from .network import GivenParameters, Network, Path, opened
from .numerics import Execution, Kinks, Numerics, to_conventions, to_numerics
from .run import Run
from .value import Keys, Symbol, Value, to_keys

#: Arrays by name, a tuple of arrays in the model's order, one array, or a file of them.
Inputs: TypeAlias = Mapping[Any, ArrayLike] | Sequence[ArrayLike] | ArrayLike | Path | None


@dataclasses.dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    #: A dynamic extent is its name, or "?" if it has none.
    shape: tuple[int | str, ...]
    has_default: bool


class Bound(NamedTuple):
    """A model at the shapes of some inputs. An input whose values decide a shape is no feed."""

    network: Network
    feeds: dict[str, Array]


@dataclasses.dataclass(frozen=True)
class _Options:
    kinks: Kinks = "pytorch"
    zero_annihilates: bool = False
    dimensions: Mapping[str, int] = dataclasses.field(default_factory=dict)
    round_inputs: bool = False


@dataclasses.dataclass(frozen=True)
class ModelFile:
    """Where a model came from, for a backend that wants the file itself."""

    #: Absolute. ONNX external data lies beside it.
    path: str
    #: Of a model that is not on disk. Otherwise `stamp` tells whether the file has changed since.
    content: bytes | None = None
    stamp: tuple[int, int] | None = None

    def read(self) -> bytes:
        if self.content is not None:
            return self.content
        content = _core.read_file(os.fsencode(self.path))
        if _stamp(self.path) != self.stamp:
            raise UsageError(f"{self.path!r} has changed since it was loaded; load it again")
        return content


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


class Model(Tabular):
    """What `load` and `from_torch` give. Immutable, safe to share, and it pickles."""

    def __init__(self, network: Network) -> None:
        self._start(_core.Model(expect(network, Network)._handle), network, _Options())

    def _start(self, handle: _core.Model, origin: Network | ModelFile, options: _Options) -> None:
        self._handle = handle
        self._origin = origin
        self._options = options
        conventions = to_conventions(options.kinks, options.zero_annihilates)
        self._bind_options = _core.BindOptions(conventions, dict(options.dimensions), options.round_inputs)

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(
            Input(name, DTYPES[dtype], tuple(_extents(shape, dimensions)), has_default)
            for name, dtype, shape, dimensions, has_default in self._handle.inputs()
        )

    @property
    def input_names(self) -> list[str]:
        return [declared.name for declared in self.inputs]

    @property
    def output_names(self) -> list[str]:
        return self._handle.outputs()

    @property
    def network(self) -> Network:
        """Of a model whose shapes are all known. Otherwise use `bind`."""
        return self.bind().network

    def bind(self, inputs: Inputs = None, parameters: GivenParameters = None) -> Bound:
        """The network at the shapes of `inputs`, and those in the model's dtypes.

        It is made for `parameters` where they decide a shape or a branch, or replace an ONNX initializer
        that is no parameter. The others are still to be given to its runs.
        """
        handle, pairs = self._handle.bind(
            self._tensors(inputs), self._initializers(opened(parameters)), self._bind_options, False
        )
        network = Network(handle)
        return Bound(network, {network.node(symbol).name: to_array(tensor) for symbol, tensor in pairs})

    def run(
        self,
        inputs: Inputs = None,
        numerics: Numerics = "exact",
        *,
        outputs: Keys | None = None,
        parameters: GivenParameters = None,
        **execution: Unpack[Execution],
    ) -> Run:
        """A run of every value, or only of what `outputs` are computed from."""
        parameters = opened(parameters)
        handle, feeds = self._handle.bind(
            self._tensors(inputs), self._initializers(parameters), self._bind_options, outputs is None
        )
        network = Network(handle)
        given, chosen = network._given(self._portable(parameters, network)), to_numerics(numerics)
        if outputs is None:
            return Run(handle.forward(given, feeds, chosen, execution), network, execution)
        return Run(
            handle.interpret(given, feeds, to_keys(outputs), (), chosen, execution), network, execution
        )

    def save(self, path: Path, inputs: Inputs = None, parameters: GivenParameters = None) -> None:
        """At the shapes of `inputs`. The extension chooses: .halfulp or .onnx."""
        parameters = opened(parameters)
        network = self.bind(inputs, parameters).network
        network.save(path, self._portable(parameters, network))

    def __reduce__(self) -> tuple[Callable[..., "Model"], tuple[Any, ...]]:
        if isinstance(self._origin, Network):
            return Model, (self._origin,)
        external = [
            (location, offset, to_array(tensor)) for location, offset, tensor in self._handle.external()
        ]
        return _from_file, (ModelFile(self._origin.path, self._origin.read()), self._options, external)

    def _file_in(self, folder: str) -> str:
        """The path of the model's own file, or else of a copy, with its external data, in `folder`."""
        origin = expect(self._origin, ModelFile)
        content = origin.read()
        if origin.content is None:
            return origin.path
        root = pathlib.Path(folder, "model")
        root.mkdir()
        for location, offset, tensor in self._handle.external():
            target = pathlib.Path(os.path.normpath(root / os.fsdecode(location)))
            if root not in target.parents:
                raise UsageError(f"the external data {location!r} is outside the model's folder")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.touch()
            with target.open("r+b") as file:
                file.seek(offset)
                file.write(to_array(tensor).tobytes())
        descriptor, path = tempfile.mkstemp(".onnx", dir=root)
        with open(descriptor, "wb") as file:
            file.write(content)
        return path

    def _initializers(self, parameters: GivenParameters) -> dict[str, _core.Tensor]:
        if not isinstance(self._origin, ModelFile) or not isinstance(parameters, Mapping):
            return {}
        return {name: to_tensor(parameters[name]) for name in parameters if isinstance(name, str)}

    def _portable(self, parameters: GivenParameters, network: Network) -> GivenParameters:
        """Those that `network` has, by name: a file gives many networks. `bind` took the other names."""
        if not isinstance(self._origin, ModelFile) or not isinstance(parameters, Mapping):
            return parameters
        names = set(network.parameter_names)
        return {key: parameters[key] for key in parameters if key in names or not isinstance(key, str)}

    def _named(self, inputs: Inputs) -> Mapping[str, ArrayLike]:
        if inputs is None:
            return {}
        # The exact types come first because asking for Mapping or a union takes microseconds.
        if type(inputs) is dict or isinstance(inputs, Mapping):
            named = {key if type(key) is str else self._name(key): array for key, array in inputs.items()}
            return trees.by_name(named, self.input_names) if self._is_nested(named.values()) else named
        if isinstance(inputs, str | os.PathLike):
            return load_tensors(inputs, self.input_names, known=self.output_names)
        arrays = inputs if isinstance(inputs, tuple | list) else (inputs,)
        if self._is_nested(arrays) and (leaves := trees.by_position(arrays, self.input_names)) is not None:
            return leaves
        if len(arrays) > len(self.inputs):
            raise UsageError(f"{counted(len(arrays), 'array')} given, but the inputs are {self.input_names}")
        return dict(zip(self.input_names, arrays, strict=False))

    def _is_nested(self, arguments: Iterable[Any]) -> bool:
        return isinstance(self._origin, ModelFile) and any(map(trees.is_tree, arguments))

    def _name(self, key: Any) -> Any:
        by_symbol = isinstance(key, Value | Symbol) and isinstance(self._origin, Network)
        return self.network.node(key).name if by_symbol else key

    def _tensors(self, inputs: Inputs) -> dict[str, _core.Tensor]:
        return {
            name: to_tensor(array, self._dtype_of(name) if is_literal(array) else None)
            for name, array in self._named(inputs).items()
        }

    def _dtype_of(self, name: str) -> np.dtype[Any] | None:
        return next((declared.dtype for declared in self.inputs if declared.name == name), None)

    def _table(self) -> tuple[str, Iterable[Row]]:
        if isinstance(self._origin, Network):
            heading, rows = self._origin._table()
            return heading.replace("Network", "Model", 1), rows
        inputs = [("input", each.name, type_text(each.dtype, each.shape)) for each in self.inputs]
        return f"Model: {self._origin.path}", inputs + [("output", name, "") for name in self.output_names]


def _extents(shape: list[int], dimensions: list[str]) -> Iterable[int | str]:
    for axis, extent in enumerate(shape):
        yield extent if extent >= 0 else (dimensions[axis] if axis < len(dimensions) else "") or "?"


def _from_file(
    file: ModelFile, options: _Options, external: Iterable[tuple[bytes, int, Array]] = ()
) -> Model:
    held = [(location, offset, to_tensor(array)) for location, offset, array in external]
    model = Model.__new__(Model)
    model._start(_core.parse_model(file.read(), os.fsencode(file.path), held), file, options)
    return model


def _serialised(source: Any) -> Any:
    """The bytes of a model that is in memory. A path stays as it is."""
    if hasattr(source, "SerializeToString"):
        return source.SerializeToString()
    if hasattr(source, "mlir_module_serialized"):
        try:
            return source.serialize(vjp_order=1)
        # JAX cannot differentiate all that it can export.
        except (ValueError, NotImplementedError):
            return source.serialize()
    if hasattr(source, "compiler_ir"):
        return source.as_text(debug_info=True).encode()
    if hasattr(getattr(source, "operation", None), "get_asm"):
        return source.operation.get_asm(enable_debug_info=True).encode()
    if callable(source):
        raise DTypeError(
            f"load takes a model's file or its content, but got {type(source).__name__}; give code to "
            "from_torch or from_jax"
        )
    return source.encode() if isinstance(source, str) and "func.func" in source and "{" in source else source


def load(
    source: Path | bytes | Any,
    *,
    kinks: Kinks = "pytorch",
    zero_annihilates: bool = False,
    dimensions: Mapping[str, int] | None = None,
    round_inputs: bool = False,
    mapped: bool = True,
) -> Model:
    """An ONNX, StableHLO or .halfulp model: its path, its bytes, or an `onnx.ModelProto`.

    StableHLO may also be given as text, an MLIR module, or JAX's `Lowered` or `Exported`. It always has
    JAX's `kinks`, and a .halfulp file has its own conventions. `dimensions` gives dynamic extents that no
    input gives. An input of another dtype is converted if that is exact, and with `round_inputs` rounded.

    Large weights stay in their file, and computing with them is an error once that has changed. Without
    `mapped` they are copied.
    """
    options = _Options(kinks, zero_annihilates, dict(dimensions or {}), round_inputs)
    source = _serialised(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_file(ModelFile(os.path.abspath("<memory>"), bytes(source)), options)
    path = os.fsdecode(_core.model_file(os.fsencode(source)))
    model = Model.__new__(Model)
    handle = _core.load_model(os.fsencode(path), mapped)
    model._start(handle, ModelFile(os.path.abspath(path), stamp=_stamp(path)), options)
    return model
