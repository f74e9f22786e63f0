"""How much of a model's results is rounding. docs/study.md defines the figures."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, TypeAlias, Unpack

from . import _core, progress
from .arrays import ArrayLike, to_tensor
from .backends import Job
from .display import framed
from .errors import DTypeError, SymbolError, UsageError, expect
from .judging import _name, _subject_for
from .model import Inputs, Model
from .network import GivenParameters, Network, Path
from .numerics import Emulated, Execution, to_numerics
from .pytorch.imported_model import ImportedModel
from .sampling import sample_inputs
from .value import Key, Keys, Symbol, Value

#: Text is settings, such as "unit=h100,operands=bf16", or the name of a row of the standard grid.
Arithmetic: TypeAlias = Emulated | str
Grid: TypeAlias = Mapping[str, Arithmetic] | Iterable[Arithmetic] | Arithmetic

_FIGURES = ("bits", "error", "local_error", "amplification")


class Study:
    """It prints as the command line's report, and pickles. Its fields are those of the JSON.

    `study[name]` is one tensor, and `study.arithmetics[name]` one arithmetic. A tensor's figures are by the
    arithmetic's name, as in `study["logits"].bits["h100"]`.
    """

    def __init__(self, handle: _core.Study, title: str) -> None:
        record = handle.record({})
        self._handle, self._title = handle, title
        self.contract: int = record.contract
        self.reference: str = record.reference
        self.amplifiers: list[SimpleNamespace] = record.amplifiers
        self.tensors: list[SimpleNamespace] = record.tensors
        columns = {name: at for at, each in enumerate(record.arithmetics) for name in (each.name, *each.also)}
        self.arithmetics: dict[str, SimpleNamespace] = {
            name: record.arithmetics[at] for name, at in columns.items()
        }
        for tensor in self.tensors:
            for figure in _FIGURES:
                listed = getattr(tensor, figure)
                setattr(tensor, figure, {name: listed[at] for name, at in columns.items()})
        # A node with no name of its own is called after its module, whose name is that of its result.
        self._by_name: dict[str, SimpleNamespace] = {each.name: each for each in reversed(self.tensors)}
        self._by_name |= {name: each for each in self.tensors for name in each.names}

    def __getitem__(self, name: str) -> SimpleNamespace:
        if name not in self._by_name:
            hint = f"; for the arithmetic, use .arithmetics[{name!r}]" if name in self.arithmetics else ""
            raise SymbolError(f"no floating-point tensor named {name!r} was studied{hint}")
        return self._by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[SimpleNamespace]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    def text(self, every_tensor: bool = False) -> str:
        return self._handle.text(every_tensor)

    def json(self) -> str:
        return self._handle.json()

    def html(self, title: str = "") -> str:
        """One page with plots, which loads nothing."""
        return self._handle.html(title or self._title, True)

    def __repr__(self) -> str:
        return self.text().rstrip("\n")

    def _repr_html_(self) -> str:
        # A table of every tensor would make a notebook's file large.
        return framed(self._handle.html(self._title, False), 720)

    def __reduce__(self) -> tuple[Callable[..., "Study"], tuple[_core.Study, str]]:
        return Study, (self._handle, self._title)


def _to_grid(grid: Grid | None) -> list[tuple[str, str | _core.Numerics]]:
    if grid is None:
        return []
    if isinstance(grid, Mapping):
        named = list(grid.items())
    else:
        listed = list(grid) if isinstance(grid, Iterable) and not isinstance(grid, str) else [grid]
        named = [
            (each if isinstance(each, str) and each and "=" not in each else f"a{at + 1}", each)
            for at, each in enumerate(listed)
        ]
    if not named:
        raise UsageError('the grid is empty; leave it out for the standard one, or give ["exact"]')
    for name, each in named:
        expect(name, str, "text for the name of an arithmetic")
        if not isinstance(each, Emulated | str):
            raise DTypeError(f"an arithmetic is an Emulated, its settings or its name, but got {each!r}")
    return [(name, each if isinstance(each, str) else to_numerics(each)) for name, each in named]


def _title_of(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fsencode(model).decode(errors="replace")
    is_code = callable(model)
    return getattr(model, "__name__", type(model).__name__) if is_code else "the model"


@progress.shown("studying")
def study(
    model: Model | Network | Path | Any,
    inputs: Inputs = None,
    *,
    grad: Key | None = None,
    wrt: Keys | None = None,
    cotangent: ArrayLike = None,
    parameters: GivenParameters = None,
    grid: Grid | None = None,
    seed: int = 0,
    **execution: Unpack[Execution],
) -> Study:
    """Runs a model under `exact` and a grid of arithmetics, and measures each tensor against a reference.

    `model` and `inputs` are as for `check`. Without inputs, a model gets those that `seed` gives. With `grad`
    the gradients of that value are studied too: those by `wrt`, or else by each parameter and input.

    The standard grid has the orders, roundings and matrix units that real machines use for the model's
    format. `grid` replaces it: a list, or a dict by names of your own, of `Emulated`s, of their settings as
    text, or of names from the standard grid, such as "h100".
    """
    chosen, title = _to_grid(grid), _title_of(model)
    if wrt is not None and grad is None:
        raise UsageError("wrt needs grad, which names the value to differentiate")
    with progress.phase("importing"):
        # As for a check by given tensors, which reads a module's weights where they lie.
        (subject, given, _), _ = _subject_for(model, inputs, {}, None, needs_gradients=grad is not None)
        # Its routing is then fixed, so that each arithmetic computes the same function.
        if isinstance(subject, ImportedModel) and (traced := subject.traced(given, parameters)):
            subject, given = Model(traced.network), subject._named(given)
    job = Job.of(subject, sample_inputs(subject, seed) if given is None else given, parameters=parameters)
    network = job.network
    job = job.differentiating(None if grad is None else _name(network, grad), cotangent)
    keys = [wrt] if isinstance(wrt, str | Symbol | Value) else wrt or ()
    gradients = job.grad or "", [_name(network, key) for key in keys]
    seeded = None if job.cotangent is None else to_tensor(job.cotangent)
    run = network._handle, job.parameters._handle, network._pairs(job.feeds)
    return Study(_core.study(*run, chosen, *gradients, seeded, execution), title)
