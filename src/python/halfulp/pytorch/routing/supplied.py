"""A backend's results of submodules, for a call that is to go on from them as the backend did."""

import dataclasses
from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from ...arrays import ArrayLike, to_torch
from ..names import path_of

#: A row that is off by this part of its norm is taken for another token's. If it is the same token's, the
#: fault is gross, and shows in the result of the module that called.
_OTHER_ROW = 0.1


def _has_same_rows(ours: Tensor, theirs: Tensor) -> bool:
    ours, theirs = (torch.atleast_1d(each).float() for each in (ours, theirs))
    return not ((ours - theirs).norm(dim=-1) > _OTHER_ROW * ours.norm(dim=-1)).any()


@dataclasses.dataclass(frozen=True)
class Supplied:
    tensors: Mapping[str, ArrayLike] = dataclasses.field(default_factory=dict)
    #: The paths of the submodules that are called on routed rows. Backends arrange those as they like.
    dispatched: Collection[str] = ()

    def like(self, name: str, ours: Tensor) -> Tensor | None:
        """The backend's tensor in the type of ours, unless it cannot stand for ours."""
        if name not in self.tensors:
            return None
        theirs = to_torch(self.tensors[name])
        if [n for n in theirs.shape if n != 1] != [n for n in ours.shape if n != 1]:
            return None
        theirs = theirs.reshape(ours.shape).to(ours.device, ours.dtype)
        is_doubtful = ours.is_floating_point() and path_of(name) in self.dispatched
        return None if is_doubtful and not _has_same_rows(ours.detach(), theirs) else theirs


def overwrite(ours: Tensor, theirs: Tensor, weights: Collection[int]) -> bool:
    """Unless its elements overlap, or it lies in one of the storages at the addresses `weights`."""
    overlaps = any(stride == 0 and n > 1 for stride, n in zip(ours.stride(), ours.shape, strict=True))
    if overlaps or ours.untyped_storage().data_ptr() in weights:
        return False
    ours.data.copy_(theirs)
    return True
