"""Reads StableHLO. docs/stablehlo.md is the manual.

`parsing` turns what jaxlib parses into the plain data of `program`, in the process of `isolation`, and
`exported` unwraps a file of `jax.export`. `support` lists what cannot be imported. `recording` puts a program
on a tape, by the rules in `operations` and `custom_calls`. `importing` does that for each binding of the
model, and adds its `vjps`.
"""

from ...errors import MissingExtraError
from ...lending import Importer


def read(content: bytes, name: str) -> Importer:
    """`name` stands for the file in messages. The library calls this when it meets such content."""
    try:
        from .exported import is_export, read_export
        from .importing import ProgramImporter
        from .isolation import parse_apart
        from .signature import plain_signature
    except ModuleNotFoundError as error:
        missing = error.name or "jaxlib"
        message = f"reading {name} as StableHLO needs {missing}, which is not installed"
        raise MissingExtraError(f"{message}; run: pip install 'halfulp[jax]'", name=missing) from None
    signature = (
        read_export(content, name) if is_export(content) else plain_signature(parse_apart(content, name))
    )
    return ProgramImporter(signature)
