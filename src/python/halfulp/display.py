"""One description of an object, shown as text or in a notebook."""

import abc
import html
import itertools
from collections.abc import Iterable, Sequence

from . import _core
from .arrays import Array, to_tensor

_MOST_ROWS = 24
Row = Sequence[str]


def glimpse(array: Array) -> str:
    """The type and the first few elements, each as the shortest decimal that reads back."""
    return repr(to_tensor(array))


class Tabular(abc.ABC):
    """Prints as a heading over a table."""

    @abc.abstractmethod
    def _table(self) -> tuple[str, Iterable[Row]]:
        """The rows are lazy, since only the first few are shown."""

    def _shown(self) -> tuple[str, list[list[str]]]:
        heading, rows = self._table()
        shown = [[_core.printable(cell) for cell in row] for row in itertools.islice(rows, _MOST_ROWS + 1)]
        if len(shown) > _MOST_ROWS:
            shown[-1] = ["...", *[""] * (len(shown[0]) - 1)]
        return _core.printable(heading), shown

    def __repr__(self) -> str:
        heading, rows = self._shown()
        return f"{heading}\n{_core.table(rows, '  ', '')}".rstrip("\n")

    def _repr_html_(self) -> str:
        heading, rows = self._shown()
        cell = '<td style="text-align:left"><code>{}</code></td>'
        body = "".join(f"<tr>{''.join(cell.format(html.escape(text)) for text in row)}</tr>" for row in rows)
        return f"<div><b>{html.escape(heading)}</b><table>{body}</table></div>"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
