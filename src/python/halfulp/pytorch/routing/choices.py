"""The places where code chooses by floats: rankings and comparisons. Their outcomes can be forced."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from ..recording.source import ModuleCalls, Source
from .reading import ReadingRecorder

#: Each with its parameters up to the axis, and the axis that it takes by default. None is all elements.
_RANKINGS: dict[str, tuple[tuple[str, ...], int | None]] = {
    **dict.fromkeys(("topk", "kthvalue"), (("input", "k", "dim"), -1)),
    **dict.fromkeys(("sort", "argsort"), (("input", "dim"), -1)),
    **dict.fromkeys(("argmax", "argmin", "max", "min"), (("input", "dim"), None)),
}
_COMPARISONS = {
    *"greater greater_equal less less_equal".split(),
    *(form.format(name) for name in ("gt", "ge", "lt", "le") for form in ("{}", "__{}__")),
}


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
    """Notes each choice of one call. Those in `forced`, by their turns, get the outcome given there."""

    def __init__(self, forced: Mapping[int, Tensor], recorder: ReadingRecorder | None) -> None:
        super().__init__()
        self._forced, self._recorder = forced, recorder
        self.made: list[Choice] = []
        self._natural: list[Choice] = []

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Any]:
        """Gives the function from a tensor to its values."""
        with self._recorder.on_real_tensors() if self._recorder else _disable_current_modes():
            yield self._recorder.real if self._recorder else Tensor.detach

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.tolist:
            with self._reading() as real:
                return real(args[0]).tolist()
        result, name = func(*args, **kwargs), getattr(func, "__name__", "")
        x = args[0] if args else kwargs.get("input")
        if not isinstance(x, Tensor) or not x.numel() or "out" in kwargs:
            return result
        if name in _COMPARISONS and isinstance(result, Tensor) and x.is_floating_point():
            return self._compared(x, args[1] if len(args) > 1 else kwargs["other"], result)
        if name in _RANKINGS and x.ndim and (isinstance(result, tuple) or name.startswith("arg")):
            parameters, default = _RANKINGS[name]
            given = dict(zip(parameters, args, strict=False)) | kwargs
            return self._ranked(x, given.get("dim", given.get("axis", default)), result)
        return result

    def _outcome(self, natural: Choice) -> Tensor:
        """Code that makes one choice twice gets one answer."""
        twins = (
            made for made, earlier in zip(self.made, self._natural, strict=True) if natural.is_same(earlier)
        )
        outcome = next((each.outcome for each in twins), self._forced.get(len(self.made)))
        if outcome is None or outcome.shape != natural.outcome.shape:
            outcome = natural.outcome
        self._natural.append(natural)
        self.made.append(dataclasses.replace(natural, outcome=outcome))
        return outcome

    def _compared(self, x: Tensor, other: Any, result: Tensor) -> Tensor:
        with self._reading() as real:
            margins = real(x).double() - (real(other).double() if isinstance(other, Tensor) else other)
            natural = real(result).clone()
            outcome = self._outcome(Choice(margins.reshape(-1, 1), natural))
            is_forced = not torch.equal(outcome, natural)
        # Left in the network, it is the judge's to excuse wherever no shape depends on it.
        return outcome.clone() if is_forced else result

    def _ranked(self, x: Tensor, dim: int | None, result: Any) -> Any:
        with self._reading() as real:
            outcome = real(result[1] if isinstance(result, tuple) else result).clone()
            axis = dim if outcome.ndim == x.ndim else None
            # Integers are not rounded. Their order is fixed too, since halfulp might break a tie another way.
            if x.is_floating_point():
                scores = real(x).to(torch.float64, copy=True)
                rows = scores.flatten()[None] if dim is None else scores.movedim(dim, -1)
                outcome = self._outcome(Choice(rows.reshape(-1, rows.shape[-1]), outcome, axis))
        indices = outcome.clone()
        if not isinstance(result, tuple):
            return indices
        assert dim is not None
        if type(result) in (torch.return_types.max, torch.return_types.min):
            # An extreme is often taken for its value alone, and the judge knows the ties of its gradient.
            return type(result)((result[0], indices))
        values = x.gather(dim, indices.unsqueeze(dim) if axis is None else indices)
        return type(result)((values.reshape(outcome.shape), indices))


class RoutedSource(Source):
    """Each call has the same outcomes, however PyTorch rounds on that occasion."""

    def __init__(self, function: Any, example_inputs: Any) -> None:
        super().__init__(function, example_inputs)
        self.forced: Mapping[int, Tensor] = {}
        #: The inputs whose values it may have read. The network need not show that it depends on them.
        self.names_read: set[str] = set()
        self._choices: Choices | None = None

    @contextlib.contextmanager
    def choosing(
        self, forced: Mapping[int, Tensor], recorder: ReadingRecorder | None = None
    ) -> Iterator[Choices]:
        """For one call with other outcomes."""
        self._choices = Choices(forced, recorder)
        try:
            yield self._choices
        finally:
            self._choices = None

    def _call(self, leaves: list[Any], calls: ModuleCalls | None) -> Any:
        with self._choices or Choices(self.forced, None):
            return super()._call(leaves, calls)
