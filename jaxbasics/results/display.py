"""Results as small tables, in text or for notebooks. In HTML every cell is escaped."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def as_text(value: Any) -> str:
    """A setting or a score, short enough for a cell or an axis."""
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, np.ndarray):
        return np.array2string(value, precision=4, threshold=6, separator=", ")
    return getattr(value, "__name__", None) or str(value)


def text_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    cells = [list(map(as_text, row)) for row in (header, *rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells]
    return "\n".join([caption, *lines])


def html_table(
    caption: str, header: Sequence[str], rows: Iterable[Sequence[Any]], notes: Iterable[str] = ()
) -> str:
    def row(tag: str, cells: Sequence[Any]) -> str:
        return (
            "<tr>" + "".join(f"<{tag}>{html.escape(as_text(c))}</{tag}>" for c in cells) + "</tr>"
        )

    # The two classes stop notebooks from reading text between dollar signs as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(caption)}</b></p>'
        f"<table><thead>{row('th', header) if header else ''}</thead>"
        f"<tbody>{''.join(row('td', cells) for cells in rows)}</tbody></table>"
        + "".join(f"<p>{html.escape(note)}</p>" for note in notes)
        + "</div>"
    )


class Tabular:
    """A result that shows itself as its table."""

    @property
    def _title(self) -> str:
        raise NotImplementedError

    @property
    def _notes(self) -> list[str]:
        return []

    def table(self) -> Any:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join([text_table(*self._parts()), *self._notes])

    def _repr_html_(self) -> str:
        return html_table(*self._parts(), self._notes)

    def _parts(self) -> tuple[str, list[str], list[list[Any]]]:
        table = self.table()
        rows = [["" if cell is None else cell for cell in row] for row in table.rows()]
        return self._title, table.columns, rows
