"""A backend's results of submodules, for a call that is to go on from them as the backend did."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ...arrays import ArrayLike, to_torch
from ...names import path_of

#: A row that is off by this part of its norm is taken for another token's. If it is the same token's, the
#: fault is gross, and shows in the result of the module that called.
_OTHER_ROW = 0.1
#: Rows are told apart by this many of their elements, and this many rows at a time.
_COLUMNS, _ROWS = 64, 1024
#: A row is known for one of ours if the next is this many times as far.
_MARGIN = 4


class Match(NamedTuple):
    #: The backend's, arranged as ours are.
    values: Tensor
    #: Which of our rows it has at each place, unless it has them in our order.
    order: Tensor | None = None


def _has_same_rows(ours: Tensor, theirs: Tensor) -> bool:
    ours, theirs = ours.float(), theirs.float()
    return not ((ours - theirs).norm(dim=-1) > _OTHER_ROW * ours.norm(dim=-1)).any()


def _order_of(ours: Tensor, theirs: Tensor) -> Tensor | None:
    """None if it is in doubt: rows that are alike may still have other gradients."""
    if len(ours) < 2:
        return None
    ours, theirs = (each[:, :: max(ours.shape[1] // _COLUMNS, 1)].double() for each in (ours, theirs))
    nearest = [torch.cdist(part, ours).topk(2, largest=False) for part in theirs.split(_ROWS)]
    distances, rows = map(torch.cat, zip(*nearest, strict=True))
    is_clear = (distances[:, 1] > _MARGIN * distances[:, 0]).all()
    return rows[:, 0] if is_clear and len(rows[:, 0].unique()) == len(ours) else None


def _by_rows(ours: Tensor, theirs: Tensor) -> Match | None:
    rows, their_rows = (torch.atleast_2d(each).flatten(0, -2) for each in (ours, theirs))
    if _has_same_rows(rows, their_rows):
        return Match(theirs)
    if (order := _order_of(rows, their_rows)) is None or not _has_same_rows(rows[order], their_rows):
        return None
    return Match(their_rows[order.argsort()].reshape(ours.shape), order)


@dataclasses.dataclass(frozen=True)
class Supplied:
    tensors: Mapping[str, ArrayLike] = dataclasses.field(default_factory=dict)
    #: The paths of the submodules that are called on routed rows. Backends arrange those as they like.
    dispatched: Collection[str] = ()

    def like(self, name: str, ours: Tensor) -> Match | None:
        """The backend's tensor in the type of ours, unless it cannot stand for ours."""
        if name not in self.tensors:
            return None
        theirs = to_torch(self.tensors[name])
        if [n for n in theirs.shape if n != 1] != [n for n in ours.shape if n != 1]:
            return None
        theirs = theirs.reshape(ours.shape).to(ours.device, ours.dtype)
        is_doubtful = ours.is_floating_point() and path_of(name) in self.dispatched
        return _by_rows(ours.detach(), theirs) if is_doubtful else Match(theirs)


def overwrite(ours: Tensor, theirs: Tensor, weights: Collection[int]) -> bool:
    """Unless its elements overlap, or it lies in one of the storages at the addresses `weights`."""
    overlaps = any(stride == 0 and n > 1 for stride, n in zip(ours.stride(), ours.shape, strict=True))
    if overlaps or ours.untyped_storage().data_ptr() in weights:
        return False
    ours.data.copy_(theirs)
    return True
