"""A reference, however it is written, as a model."""

import contextlib
import functools
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import DTypeError, SourceError, UnsupportedError
from ..frameworks import frameworks_of, is_instance
from ..judging import Subject, subject_of
from ..model import Model
from ..network import Tape
from ..value import Value
from ..xla.jaxpr import import_function
from ..xla.jaxpr.model import FormedModel
from .arguments import Arguments

if TYPE_CHECKING:
    from ..pytorch.routing.binding import Routed


class Reference(NamedTuple):
    subject: Subject
    #: What the reference itself calls each output, if it returns a dict or a named tuple.
    keys: Sequence[str]
    #: Whether it read values, so that its model holds only for these inputs.
    is_routed: bool = False
    #: Whether some of its ties were broken for it.
    is_rerouted: bool = False
    #: Whether floats decide the routing, and the inputs that may.
    has_choices: bool = False
    routed_by: Collection[str] = ()
    #: What identifies each backward of its author's that it believes.
    backwards: Collection[object] = ()
    is_jax: bool = False


def _recorded(reference: Callable[..., Any], arguments: Arguments) -> Reference:
    tape = Tape()
    inputs = {name: tape.input(name, each.shape, each.dtype) for name, each in arguments.arrays.items()}
    outputs = arguments.call(reference, inputs)
    for at, output in enumerate(outputs.values()):
        if not isinstance(output, Value):
            raise DTypeError(f"the reference gave {type(output).__name__}, not a Value of halfulp")
        tape.output(output, f"output_{at}" if len(outputs) > 1 else "output")
    return Reference(Subject(Model(tape.seal()), None), list(outputs))


def _backwards(imported: "Routed | None") -> Collection[object]:
    return imported.recording.functions if imported and imported.recording.has_custom_gradients else ()


def _of_import(imported: "Routed", is_rerouted: bool = False) -> Reference:
    subject = Subject(Model(imported.network), imported.source.examples, imported)
    keys, binding = list(imported.recording.outputs), imported.binding
    backwards = _backwards(imported)
    return Reference(
        subject, keys, bool(binding.reads), is_rerouted, bool(binding.choices), binding.names_read, backwards
    )


def _imported(reference: Any, arguments: Arguments, is_judged: bool) -> Reference:
    from ..pytorch.recording.isolation import isolated
    from ..pytorch.recording.source import Source
    from ..pytorch.routing import import_reference

    # As for the candidate, no autocast of the caller's applies, and only `arguments.arrays` are inputs.
    with isolated():
        source = Source(reference, arguments.packed({}), opens_objects=False)
    return _of_import(import_reference(source, None, is_judged))


def _of_jax(reference: Any, arguments: Arguments, is_judged: bool, may_compile: bool) -> Reference:
    from ..xla.jaxpr.custom_rules import users_rules

    # A kernel in another framework does not narrow its inputs as JAX would.
    is_wide = not arguments.are_of("jax", "Array") and any(
        str(each.dtype).endswith("float64") for each in arguments.arrays.values()
    )
    with sys.modules["jax"].enable_x64(True) if is_wide else contextlib.nullcontext():
        model = import_function(
            reference,
            arguments.arrays,
            invoke=arguments.invoke,
            is_judged=is_judged,
            is_verified=may_compile and not is_judged,
        )
    imported = model.imported
    backwards, read = () if is_judged else users_rules(imported.program), imported.first.consulted
    return Reference(
        Subject(model, None), imported.keys, bool(read), routed_by=read, backwards=backwards, is_jax=True
    )


def rerouted(reference: Reference, routing: Mapping[Any, Any]) -> Reference:
    """With other outcomes for its choices."""
    from ..pytorch.routing.shadow import Answers

    assert reference.subject.imported is not None
    return _of_import(reference.subject.imported.answering(Answers(routing)), True)


def reference_of(
    reference: Any, arguments: Arguments, is_judged: bool, may_compile: bool = True
) -> Reference:
    """If it `is_judged`, its backward is not believed. Comparing an import with JAX takes a compilation."""
    if is_instance(reference, "torch", "nn.Module"):
        return _imported(reference, arguments, is_judged)
    if isinstance(reference, FormedModel):
        return Reference(
            Subject(reference, None), [name.replace(".", "_") for name in reference.output_names]
        )
    if not callable(reference):
        is_program = is_instance(reference, "torch", "export.ExportedProgram")
        subject = subject_of(reference, None if is_program else arguments.packed({}), is_judged)
        imported = subject.imported
        return Reference(
            subject, list(imported.recording.outputs) if imported else [], backwards=_backwards(imported)
        )
    readers: dict[str, Callable[..., Reference]] = {
        "torch": _imported,
        "jax": functools.partial(_of_jax, may_compile=may_compile),
    }
    likeliest = frameworks_of(reference, list(arguments.arrays.values()))
    order = [name for name in dict.fromkeys([*likeliest, "jax"]) if name in sys.modules]
    attempts = [functools.partial(readers[name], reference, arguments, is_judged) for name in order]
    # A function such as x.max(0) has a meaning in each, and then the inputs say which is meant.
    is_native = arguments.are_of("torch", "Tensor") or arguments.are_of("jax", "Array")
    attempts.insert(int(is_native), functools.partial(_recorded, reference, arguments))
    failures = []
    for attempt in attempts:
        try:
            return attempt()
        except (TypeError, AttributeError, UnsupportedError) as error:
            # A framework's code that is refused must not be read again with halfulp's meanings.
            if isinstance(error, UnsupportedError) and not isinstance(error, SourceError):
                raise
            failures.append(str(error))
    raise UnsupportedError(
        "the reference must be written with halfulp, torch or JAX:\n- " + "\n- ".join(failures)
    )
