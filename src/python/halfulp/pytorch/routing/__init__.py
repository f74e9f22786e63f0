"""PyTorch code whose shapes or branches depend on values, as a loop over experts does.

It is imported for one set of inputs: what it reads from tensors becomes constants, and so do its
rankings. The network is then that code's function only where the routing is the same.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ..comparing.verifying import verify
from ..importing import Imported, convert_source
from ..recording.isolation import isolated
from ..recording.source import Source
from .choices import RoutedSource
from .reading import ReadingRecorder, ReadsValues


def import_reference(
    function: Any, inputs: Any, is_judged: bool, forced: Mapping[int, Tensor] | None = None
) -> Imported:
    """Its `source` is a `RoutedSource` if it read values. `forced` has outcomes for some of its choices."""
    with isolated():
        try:
            imported = convert_source(Source(function, inputs), ReadingRecorder(False), None, not is_judged)
        except ReadsValues:
            source, recorder = RoutedSource(function, inputs), ReadingRecorder(True)
            with source.choosing(forced or {}, recorder) as choices:
                imported = convert_source(source, recorder, None, not is_judged)
            source.forced = {at: each.outcome for at, each in enumerate(choices.made)}
            source.names_read = recorder.names_read
    if not is_judged:
        verify(imported)
    return imported
