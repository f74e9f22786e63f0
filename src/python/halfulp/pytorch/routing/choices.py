"""The places where code chooses by floats: rankings and comparisons. Their outcomes can be forced."""

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from ..recording.calls import ModuleCalls
from ..recording.source import Source

#: Each with its parameters up to the axis, and the axis that it takes by default. None is all elements.
RANKINGS: dict[str, tuple[tuple[str, ...], int | None]] = {
    **dict.fromkeys(("topk", "kthvalue"), (("input", "k", "dim"), -1)),
    **dict.fromkeys(("sort", "argsort"), (("input", "dim"), -1)),
    **dict.fromkeys(("argmax", "argmin", "max", "min"), (("input", "dim"), None)),
}
#: Their values are gathered by their indices. An extreme is often taken for its value alone, and the judge
#: knows the ties of its gradient.
GATHERING = ("topk", "kthvalue", "sort")
_COMPARISONS = {
    *"greater greater_equal less less_equal".split(),
    *(form.format(name) for name in ("gt", "ge", "lt", "le") for form in ("{}", "__{}__")),
}


class Turn(NamedTuple):
    """Names a choice in every call of the code, though calls differ in how many others they make."""

    scores: tuple[int, ...]
    outcome: tuple[int, ...]
    #: How many choices of these two shapes came before it.
    earlier: int


@dataclasses.dataclass(frozen=True)
class Choice:
    """`scores` has a row for each ranking, or the difference of a comparison's two sides in one column."""

    scores: Tensor
    #: Indices or flags, as the code gets them.
    outcome: Tensor
    #: The axis of the indices, or None if each stands alone.
    axis: int | None = None

    @property
    def rows(self) -> Tensor:
        """A copy of the outcome, with the rows of `scores`."""
        last = self.outcome if self.axis is None else self.outcome.movedim(self.axis, -1)
        return last.reshape(len(self.scores), -1).clone()

    def is_same(self, other: "Choice") -> bool:
        return all(map(torch.equal, (self.scores, self.outcome), (other.scores, other.outcome)))

    def outcome_of(self, rows: Tensor) -> Tensor:
        if self.axis is None:
            return rows.reshape(self.outcome.shape)
        return rows.reshape(self.outcome.movedim(self.axis, -1).shape).movedim(-1, self.axis)


class Choices(TorchFunctionMode):
    """Notes each choice of one call on real tensors. Those in `forced` get the outcome given there."""

    def __init__(self, forced: Mapping[Turn, Tensor]) -> None:
        super().__init__()
        self._forced = forced
        self.made: dict[Turn, Choice] = {}
        #: By their shapes: each choice as PyTorch made it, and the outcome that the code got.
        self._earlier: dict[Any, list[tuple[Choice, Tensor]]] = collections.defaultdict(list)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "").partition(".")[0]
        if name not in RANKINGS and name not in _COMPARISONS:
            return result
        with _disable_current_modes():
            return self.applied(name, args, kwargs or {}, result)

    def applied(self, name: str, args: Any, kwargs: Mapping[str, Any], result: Any) -> Any:
        """The result of a function or an ATen operator of that name, with the outcome that is forced."""
        x = args[0] if args else kwargs.get("input")
        if not isinstance(x, Tensor) or not x.numel() or not x.is_floating_point() or "out" in kwargs:
            return result
        if name in _COMPARISONS and isinstance(result, Tensor):
            other = args[1] if len(args) > 1 else kwargs["other"]
            margins = x.detach().double() - (other.detach().double() if isinstance(other, Tensor) else other)
            return self._outcome(Choice(margins.reshape(-1, 1), result))
        if name in RANKINGS and x.ndim and (isinstance(result, tuple) or name.startswith("arg")):
            parameters, default = RANKINGS[name]
            given = dict(zip(parameters, args, strict=False)) | dict(kwargs)
            return self._ranked(name, x, given.get("dim", given.get("axis", default)), result)
        return result

    def _outcome(self, natural: Choice) -> Tensor:
        """Code that makes one choice twice gets one answer."""
        shapes = tuple(natural.scores.shape), tuple(natural.outcome.shape)
        earlier = self._earlier[shapes]
        turn = Turn(*shapes, len(earlier))
        twins = (outcome for each, outcome in earlier if natural.is_same(each))
        outcome = (self._forced[turn] if turn in self._forced else next(twins, natural.outcome)).clone()
        earlier.append((natural, outcome))
        self.made[turn] = dataclasses.replace(natural, outcome=outcome)
        return outcome.clone()

    def _ranked(self, name: str, x: Tensor, dim: int | None, result: Any) -> Any:
        natural = result[1] if isinstance(result, tuple) else result
        axis = dim if natural.ndim == x.ndim else None
        scores = x.detach().to(torch.float64, copy=True)
        rows = scores.flatten()[None] if dim is None else scores.movedim(dim, -1)
        indices = self._outcome(Choice(rows.reshape(-1, rows.shape[-1]), natural, axis))
        if not isinstance(result, tuple):
            return indices
        if name not in GATHERING:
            return type(result)((result[0], indices))
        assert dim is not None
        values = x.gather(dim, indices.unsqueeze(dim) if axis is None else indices)
        return type(result)((values.reshape(natural.shape), indices))


class ForcedSource(Source):
    """A source whose calls have the given outcomes, however PyTorch rounds on that occasion."""

    def __init__(
        self, source: Source, forced: Mapping[Turn, Tensor], calls: ModuleCalls | None = None
    ) -> None:
        """`calls` follows each call that is given no other."""
        vars(self).update(vars(source))
        self._free, self._forced, self._follower = source, forced, calls
        #: The choices of the last call.
        self.made: dict[Turn, Choice] = {}

    def call(self, inputs: Mapping[str, Tensor], calls: ModuleCalls | None = None) -> Any:
        with Choices(self._forced) as choices:
            self.made = choices.made
            return self._free.call(inputs, calls or self._follower)
