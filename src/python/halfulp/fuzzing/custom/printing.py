"""A case as the source of a test."""

import ast
import functools
import keyword
import linecache
import re
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array, is_floating
from ...testing.probes.bench import wide
from .case import Case, Text
from .framework import Framework


def _number(x: float, dtype: np.dtype[Any]) -> Text:
    """The shortest decimal that gives those bits, whether or not it is rounded to f32 on the way."""
    if not np.isfinite(x):
        return Text(f'float("{x}")')
    between = np.float64 if dtype == np.float64 else np.float32
    decimals = (float(f"{x:.{digits}g}") for digits in range(1, 18))
    with np.errstate(over="ignore"):
        return Text(
            repr(next(d for d in decimals if np.array(d, dtype) == x == np.array(between(d)).astype(dtype)))
        )


def _elements(values: Array) -> str:
    def nested(x: Any) -> Any:
        return [nested(each) for each in x] if isinstance(x, list) else _number(x, values.dtype)

    return repr(nested(wide(values).tolist()) if is_floating(values.dtype) else values.tolist())


def _lambda_source(function: Any) -> str | None:
    """Unless it reads the variables of an enclosing function, or cannot be told from another on its line."""
    code = getattr(function, "__code__", None)
    if code is None or code.co_name != "<lambda>" or code.co_freevars:
        return None
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(code.co_filename))))
    except SyntaxError:
        return None
    spans = {(line, column) for line, _, column, _ in code.co_positions()}
    for node in nodes:
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            if any(
                (getattr(n, "lineno", 0), getattr(n, "col_offset", 0)) in spans for n in ast.walk(node.body)
            ):
                return ast.unparse(node)
    return None


def _attributes(scope: Mapping[str, Any], depth: int) -> Iterator[tuple[str, Any]]:
    """What a scope holds, and then what its modules do, as far as `torch.nn.functional`."""
    yield from ((name, each) for name, each in scope.items() if not name.startswith("_"))
    modules = {name: each for name, each in scope.items() if isinstance(each, types.ModuleType)}
    for _ in range(depth):
        found = {f"{path}.{n}": each for path, module in modules.items() for n, each in vars(module).items()}
        found = {path: each for path, each in found.items() if "._" not in path}
        yield from found.items()
        modules = {
            path: each
            for path, each in found.items()
            if issubclass(type(each), types.ModuleType) and each.__name__.endswith(path.partition(".")[2])
        }


def expression(function: Any, scope: Mapping[str, Any]) -> str | None:
    """What gives that object in the user's scope."""
    if isinstance(function, functools.partial):
        inner = expression(function.func, scope)
        arguments = [
            *map(repr, function.args),
            "*arguments",
            *(f"{n}={x!r}" for n, x in function.keywords.items()),
        ]
        spelt = inner and f"lambda *arguments: ({inner})({', '.join(arguments)})"
    elif isinstance(function, types.MethodType):
        spelt = (owner := expression(function.__self__, scope)) and f"{owner}.{function.__name__}"
    elif type(function).__module__ == "torch._ops":
        spelt = f"torch.ops.{function}"
    else:
        spelt = _lambda_source(function)
    return next((name for name, each in _attributes(scope, 3) if each is function), spelt)


def identifier(text: str) -> str:
    name = re.sub(r"\W+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text)).strip("_").lower()
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"x_{name}"


class Printer(NamedTuple):
    framework: Framework
    #: Expressions for them.
    rule: str
    reference: str
    #: What the user calls an operand.
    label: Callable[[str], str]
    #: Further keywords of `assert_rule`.
    keywords: Mapping[str, Any]

    @property
    def title(self) -> str:
        return "rule" if self.rule.startswith("lambda") else self.rule.removesuffix(".apply")

    def _variables(self, case: Case) -> tuple[dict[int, str], list[str]]:
        """By the `id` of each array, its variable; and the statements that make them."""
        arrays = {identifier(self.label(name)): (x, name in case.wrt) for name, x in case.operands.items()}
        listed = [*arrays.items()] if len(arrays) == len(case.operands) else []
        listed = listed or [(name, (x, name in case.wrt)) for name, x in case.operands.items()]
        for stem, given in (("cotangent", case.cotangents), ("second", case.second)):
            names = [f"{stem}_{at}" for at in range(len(given))] if len(given) > 1 else [stem] * len(given)
            listed += [(name, (x, False)) for name, x in zip(names, given, strict=True) if x is not None]
        taken = {
            "torch",
            "jnp",
            "halfulp",
            *re.findall(r"^\w+", f"{self.rule}\n{self.reference}", re.MULTILINE),
        }
        variables, lines = {}, []
        for name, (values, requires_grad) in listed:
            while name in taken:
                name += "_"
            taken.add(name)
            made = self.framework.literal(_elements(values), values, requires_grad)
            if (layout := case.layouts.get(id(values), "dense")) != "dense":
                made = f'halfulp.fuzzing.strided({made}, "{layout}")'
            variables[id(values)] = name
            lines.append(f"{name} = {made}")
        return variables, lines

    def listing(self, case: Case) -> str:
        return "\n".join(self._variables(case)[1])

    def test(self, case: Case, kind: str, strict: bool) -> str:
        variables, lines = self._variables(case)

        def listed(arrays: Any) -> list[Text | None]:
            return [None if each is None else Text(variables[id(each)]) for each in arrays]

        inputs = case.arguments.packed({n: Text(variables[id(x)]) for n, x in case.arguments.arrays.items()})
        keywords: dict[str, Any] = {}
        if not self.framework.has_memory and len(case.wrt) < len(case.floats):
            keywords["wrt"] = [self.label(each) for each in case.wrt]
        keywords |= {"second": listed(case.second)} if case.second else {}
        keywords |= {"between": case.between} if case.between != "nothing" else {}
        keywords |= {"strict": True} if strict else {}
        arguments = [self.rule, self.reference, repr(inputs), repr(listed(case.cotangents))]
        arguments += [f"{key}={each!r}" for key, each in {**keywords, **self.keywords}.items()]
        lines.append(f"halfulp.fuzzing.assert_rule({', '.join(arguments)})")
        return "\n".join(
            [f"def test_{identifier(f'{self.title} {kind}')}():", *(f"    {line}" for line in lines), ""]
        )
