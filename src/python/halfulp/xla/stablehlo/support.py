"""Lists all that a program has and halfulp lacks, before anything is recorded."""

from collections.abc import Iterator

from ...errors import UnsupportedError
from .custom_calls import rule_of
from .operations import BODY_OPERATIONS, CONTROL
from .program import Block, Operation, Program, Unreadable


def _title(operation: Operation) -> str:
    if operation.name == "stablehlo.custom_call":
        return f"stablehlo.custom_call @{operation.attributes['call_target_name']}"
    return operation.name


class _Survey:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._seen: set[tuple[str, bool]] = set()
        self._open: list[str] = []

    def of_block(self, block: Block, is_body: bool) -> Iterator[str]:
        """A body is called on whole arrays, where it was written for scalars."""
        yield from (each.type.lack for each in block.arguments if each.type.lack)
        for operation in block.operations:
            yield from self._of_operation(operation, is_body)

    def _of_operation(self, operation: Operation, is_body: bool) -> Iterator[str]:
        yield from (each.type.lack for each in operation.results if each.type.lack)
        if isinstance(value := operation.attributes.get("value"), Unreadable):
            yield value.reason
        if operation.callee is not None:
            yield from self._of_call(operation.callee, is_body)
        elif rule_of(operation) is None:
            yield _title(operation)
            return
        elif is_body and (
            operation.name not in BODY_OPERATIONS or any(each.type.shape for each in operation.results)
        ):
            yield f"{_title(operation)} in the body of a reduction, a scatter, a sort or a map"
        for region in operation.regions:
            yield from self.of_block(region, operation.name not in CONTROL)
        for callee in operation.attributes.get("called_computations", ()):
            yield from self._of_call(callee, True)

    def _of_call(self, callee: str, is_body: bool) -> Iterator[str]:
        if callee not in self._program.functions:
            yield f"a call of @{callee}, which has no body"
        elif callee in self._open:
            yield f"a call of @{callee} from itself"
        elif (callee, is_body) not in self._seen:
            self._seen.add((callee, is_body))
            self._open.append(callee)
            yield from self.of_block(self._program.functions[callee], is_body)
            self._open.pop()


def require_supported(program: Program) -> None:
    """Only what the main function can reach counts."""
    main = program.main
    lacks = set(_Survey(program).of_block(main, False))
    if any(each.type.is_tuple for each in (*main.arguments, *main.results)):
        lacks.add("a tuple among the arguments or results of the main function")
    if lacks:
        listed = "".join(f"\n  {lack}" for lack in sorted(lacks))
        raise UnsupportedError(f"{program.name} has what halfulp cannot import:{listed}")
