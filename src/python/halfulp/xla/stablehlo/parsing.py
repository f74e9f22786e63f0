"""From text, bytecode or a portable artifact to a `Program`, by jaxlib's bindings of MLIR."""

import codecs
import contextlib
import re
from typing import Any

from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import stablehlo

from ...errors import FileError, UnsupportedError
from .constants import Constants
from .program import Block, Operation, Program, Type, Variable, dtype_called

BYTECODE_MARK = b"ML\xefR"
#: The header of a portable artifact names the oldest version that can read it.
_PORTABLE = re.compile(rb"ML\xefR.StableHLO_v(\d+\.\d+\.\d+)", re.DOTALL)
_STRUCTURES = (
    stablehlo.ScatterDimensionNumbers, stablehlo.GatherDimensionNumbers, stablehlo.DotDimensionNumbers,
    stablehlo.ConvDimensionNumbers, stablehlo.DotAlgorithm,
)  # fmt: skip
#: Such as #stablehlo<comparison_direction LT>.
_CHOICE = re.compile(r"#(?:stablehlo|chlo)<\w+ (\w+)>")
_LINE = re.compile(r'"-":([1-9]\d*):')
_ESCAPE = re.compile(rb"\\(?:\\|([0-9A-F]{2}))")
_LISTS = (ir.ArrayAttr, ir.DenseI64ArrayAttr, ir.DenseI32ArrayAttr, ir.DenseBoolArrayAttr)
_PLAIN = (ir.BoolAttr, ir.IntegerAttr, ir.FloatAttr, ir.FlatSymbolRefAttr)


def _type(type: Any) -> Type:
    if isinstance(type, ir.RankedTensorType):
        dtype = dtype_called(str(type.element_type))
        shape = tuple(extent if extent >= 0 else None for extent in type.shape)
        return Type(dtype, shape, "" if dtype is not None else f"the dtype {type.element_type}")
    if isinstance(type, ir.TupleType):
        return Type(is_tuple=True)
    return Type(lack="" if stablehlo.TokenType.isinstance(type) else f"the type {type}")


def _name_in(location: Any) -> str:
    """From MLIR's printer, which escapes bytes. `name_str` ends the process if they are not UTF-8."""
    if not isinstance(location, ir.NameLoc):
        return ""
    printed = str(location).split('"', 2)[1].encode()
    name = _ESCAPE.sub(lambda found: bytes.fromhex(found[1].decode()) if found[1] else b"\\", printed)
    return name.decode(errors="replace")


def _place(location: Any) -> str:
    return f"line {location.start_line}" if isinstance(location, ir.FileLineColLoc) else _name_in(location)


class _Converter:
    def __init__(self, module: Any) -> None:
        self._constants = Constants(module)
        self._variables: dict[Any, Variable] = {}
        self._types: dict[Any, Type] = {}

    def _defined(self, value: Any, name: str = "") -> Variable:
        if value.type not in self._types:
            self._types[value.type] = _type(value.type)
        variable = self._variables[value] = Variable(self._types[value.type], name)
        return variable

    def attribute(self, attribute: Any) -> Any:
        if isinstance(attribute, ir.Type):
            return str(attribute)
        if not isinstance(attribute, ir.Attribute):
            return attribute
        if isinstance(attribute, _PLAIN):
            return attribute.value
        if isinstance(attribute, ir.StringAttr):
            return attribute.value_bytes.decode(errors="replace")
        if isinstance(attribute, _LISTS):
            return [self.attribute(each) for each in attribute]
        if isinstance(attribute, ir.DictAttr):
            return {each.name: self.attribute(each.attr) for each in attribute}
        if isinstance(attribute, ir.DenseElementsAttr):
            return self._constants.read(attribute)
        for structure in _STRUCTURES:
            if structure.isinstance(attribute):
                fields = (name for name, each in vars(structure).items() if isinstance(each, property))
                return {name: self.attribute(getattr(structure(attribute), name)) for name in fields}
        text = str(attribute)
        if text.startswith(("dense_resource<", "sparse<")):
            return self._constants.read(attribute)
        return choice[1] if (choice := _CHOICE.fullmatch(text)) else text

    def block(self, region: Any) -> Block:
        if len(region.blocks) != 1:
            raise UnsupportedError("a function or a region has several blocks, which is not StableHLO")
        block = region.blocks[0]
        arguments = tuple(self._defined(each, _name_in(each.location)) for each in block.arguments)
        *operations, last = (self._operation(each.operation) for each in block.operations)
        return Block(arguments, tuple(operations), last.operands)

    def _operation(self, operation: Any) -> Operation:
        return Operation(
            operation.name,
            tuple(self._variables[each] for each in operation.operands),
            regions=tuple(map(self.block, operation.regions)),
            results=tuple(map(self._defined, operation.results)),
            attributes={name: self.attribute(operation.attributes[name]) for name in operation.attributes},
            place=_place(operation.location),
        )


def _functions(module: Any) -> dict[str, Any]:
    """Those with a body, by name. One module may be wrapped in another."""
    parts = [each.operation for each in module.regions[0].blocks[0].operations]
    if len(parts) == 1 and parts[0].name == "builtin.module":
        return _functions(parts[0])
    found = (each for each in parts if each.name == "func.func" and len(each.regions[0].blocks) > 0)
    return {each.attributes["sym_name"].value: each for each in found}


def _entry(functions: dict[str, Any], name: str) -> str:
    def is_public(function: Any) -> bool:
        return (
            "sym_visibility" not in function.attributes
            or function.attributes["sym_visibility"].value == "public"
        )

    public = [key for key, function in functions.items() if is_public(function)]
    if "main" in functions or len(public) == 1:
        return "main" if "main" in functions else public[0]
    if not functions:
        raise FileError(f"{name} is not one StableHLO program: it has no func.func, or has several modules")
    listed = ", ".join(f"@{key}" for key in public or functions)
    raise FileError(f"{name} has no function @main; give that name to one of {listed}")


def _program(module: Any, name: str) -> Program:
    functions, converter = _functions(module.operation), _Converter(module)
    entry = _entry(functions, name)
    blocks = {key: converter.block(function.regions[0]) for key, function in functions.items()}
    attributes = functions[entry].attributes
    results = converter.attribute(attributes["res_attrs"]) if "res_attrs" in attributes else []
    names = [each.get("jax.result_info", "") for each in results] or [""] * len(blocks[entry].results)
    return Program(name, blocks, blocks[entry], tuple(names))


def _version(text: str) -> list[int]:
    return [int(part) for part in text.split(".")]


def _text(content: bytes, name: str) -> str:
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    if text.lstrip().startswith("HloModule"):
        raise FileError(
            f"{name} is XLA's HLO, not StableHLO; save `lowered.as_text()`, before it is compiled"
        )
    return text


def _module(content: bytes, name: str, context: Any) -> Any:
    current = stablehlo.get_current_version()
    portable = _PORTABLE.match(content)
    if portable and _version(portable[1].decode()) > _version(current):
        raise UnsupportedError(
            f"{name} is of StableHLO {portable[1].decode()}, which is newer than the {current} that the "
            "installed jaxlib reads; upgrade jax, or serialise it for an older version"
        )
    complaints: list[str] = []

    def note(diagnostic: Any) -> bool:
        # The bindings fail on a message that quotes damaged bytes.
        with contextlib.suppress(RuntimeError):
            line = _LINE.search(str(diagnostic.location))
            complaints.append(f"line {line[1]}: {diagnostic.message}" if line else diagnostic.message)
        return True

    try:
        if portable:
            with context.attach_diagnostic_handler(note):
                return stablehlo.deserialize_portable_artifact(context, content)
        module = ir.Module.parse(
            content if content.startswith(BYTECODE_MARK) else _text(content, name), context
        )
        if any(each.operation.name.startswith("vhlo.") for each in module.body.operations):
            _run_passes(module, f"vhlo-to-version{{target={current}}},vhlo-legalize-to-stablehlo")
        return module
    except ir.MLIRError as error:
        for diagnostic in error.error_diagnostics:
            note(diagnostic)
    except FileError:
        raise
    except ValueError as error:
        complaints.append(str(error))
    raise FileError(
        f"{name} is not StableHLO, or is damaged, or is newer than the {current} that the installed jaxlib "
        f"reads: {next(iter(complaints), 'it cannot be parsed')[:400]}"
    )


def _run_passes(module: Any, passes: str) -> None:
    stablehlo.register_stablehlo_passes()
    passmanager.PassManager.parse(f"builtin.module({passes})", module.context).run(module.operation)


def parse(content: bytes, name: str, expands_chlo: bool = False) -> Program:
    with make_ir_context() as context:
        # So that an operation of another dialect is listed with the rest that are unsupported.
        context.allow_unregistered_dialects = True
        module = _module(content, name, context)
        if expands_chlo:
            _run_passes(module, "func.func(chlo-legalize-to-stablehlo)")
        try:
            return _program(module, name)
        except (UnicodeDecodeError, RuntimeError):
            raise FileError(f"{name} is damaged: a name in it is not UTF-8") from None
