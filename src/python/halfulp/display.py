"""One description of an object, shown as text or in a notebook."""

import abc
import html
import itertools
from collections.abc import Iterable, Sequence
from typing import ClassVar

from . import _core
from .arrays import Array, to_tensor

Row = Sequence[str]


def glimpse(array: Array) -> str:
    """The type and the first few elements, each as the shortest decimal that reads back."""
    return repr(to_tensor(array))


class Tabular(abc.ABC):
    """Prints as a heading over a table, and any notes under that."""

    _most_rows: ClassVar[int | None] = 24

    @abc.abstractmethod
    def _table(self) -> tuple[str, Iterable[Row]]:
        """The rows are lazy, since only the first few are shown."""

    def _notes(self) -> list[str]:
        return []

    def _shown(self) -> tuple[str, list[list[str]]]:
        heading, rows = self._table()
        most = self._most_rows
        shown = [[_core.printable(cell) for cell in row] for row in itertools.islice(rows, most and most + 1)]
        if most and len(shown) > most:
            shown[-1] = ["...", *[""] * (len(shown[0]) - 1)]
        return _core.printable(heading), shown

    def __repr__(self) -> str:
        heading, rows = self._shown()
        notes = "\n".join(map(_core.printable, self._notes()))
        return f"{heading}\n{_core.table(rows, '  ', '')}{notes}".rstrip("\n")

    def _repr_html_(self) -> str:
        heading, rows = self._shown()
        cell = '<td style="text-align:left"><code>{}</code></td>'
        body = "".join(f"<tr>{''.join(cell.format(html.escape(text)) for text in row)}</tr>" for row in rows)
        notes = "".join(f"<p>{html.escape(_core.printable(note))}</p>" for note in self._notes())
        return f"<div><b>{html.escape(heading)}</b><table>{body}</table>{notes}</div>"


def framed(page: str, height: int) -> str:
    """A whole page for a notebook: in a frame, so that its style does not reach the other cells."""
    return f'<iframe sandbox srcdoc="{html.escape(page)}" width="100%" height="{height}"></iframe>'


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
