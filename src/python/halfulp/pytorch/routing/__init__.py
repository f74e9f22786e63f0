"""Imports PyTorch code, whose shapes and branches may depend on values, as a loop over experts does.

`reading` answers the code from a `shadow` of real tensors. `binding` finds what the answers depend on, and
`tracer` makes the network for them. `model` binds again for other inputs. `following` binds to the routing
that a backend took, with `ties` for the choices that it did not supply.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..comparing.verifying import verify
from ..importing import source_of
from .binding import Importer, Routed
from .choices import ForcedSource
from .shadow import Answers


def convert(
    code: Any,
    inputs: Any,
    output_names: Sequence[str] | None = None,
    *,
    honours_backwards: bool = True,
    reads_groups: bool = False,
) -> Routed:
    """Bound to the values that PyTorch computes, and not yet compared with its source."""
    return Importer(source_of(code, inputs), output_names, honours_backwards, reads_groups).run(Answers())


def verified(imported: Routed) -> Routed:
    choices = imported.binding.choices
    source = ForcedSource(imported.source, choices) if choices else imported.source
    verify(dataclasses.replace(imported, source=source), imported.source.needs_gradients)
    return imported


def import_reference(code: Any, inputs: Any, is_judged: bool) -> Routed:
    """For a judge, whose verdict is sharper for one routing than for all that ties allow.

    If the code `is_judged`, it is compared with the network anyway, and its backward is not believed.
    """
    imported = convert(code, inputs, honours_backwards=not is_judged, reads_groups=True)
    return imported if is_judged else verified(imported)
