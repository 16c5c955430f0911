"""Read a column as numbers, however they are written."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxbasics.tables._polars import pl
from jaxbasics.tables.missing import is_missing_number, marker_values
from jaxbasics.tables.table import Table, count, listing


def _pattern(decimal: str, group: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:[{group}][0-9]{{2}})*[{group}][0-9]{{3}})+"
    digits = rf"(?:{grouped}|[0-9]+)(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return rf"^[+-]?(?:{digits})(?:[eE][+-]?[0-9]+)?$"


_GROUPS = {".": ", '’\u00a0\u202f\u2009", ",": ". '’\u00a0\u202f\u2009"}  # by decimal mark
_NUMBER = {mark: _pattern(mark, group) for mark, group in _GROUPS.items()}
_CURRENCY = "[$€£¥₹₩₽]"
_PLAIN = (
    (r"^'(.*)'$|^'|^=\"(.*)\"$", "${1}${2}"),  # quoted, or marked as text for a spreadsheet
    (rf"\s*{_CURRENCY}\s*|\s*%$", ""),
    ("^[−–]", "-"),
    (r"^\((.+)\)$|^([0-9.,]+)-$", "-${1}${2}"),  # accountants' negative numbers
    ("(?i)^true$", "1"),
    ("(?i)^false$", "0"),
)


class Numbers(NamedTuple):
    values: Float[np.ndarray, " rows"]  # NaN where a cell is missing, or is a word
    words: Int[np.ndarray, " words"]  # the rows that hold neither a finite number nor a marker


def looks_numeric(cell: str) -> bool:
    return any(re.match(pattern, cell.strip()) for pattern in _NUMBER.values())


def decimal_mark(columns: Iterable[pl.Series]) -> str | None:
    """The decimal mark that the first rows of a table's text columns prove, if they agree."""
    text = [column for column in columns if column.dtype == pl.String]
    if not text:
        return None
    heads = pl.concat([column.head(100_000 // len(text) + 1) for column in text])
    proofs = _proofs(_plain(heads.unique().str.strip_chars()))
    marks = [mark for mark, cells in proofs.items() if cells]
    return marks[0] if len(marks) == 1 else None


def parse_numbers(
    table: Table, name: str, missing: Sequence[str] = (), trained_mark: str | None = None
) -> Numbers:
    """The numbers in a column, and the rows that hold something else."""
    column = table.columns[name]
    values = None
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        values = column.cast(pl.Float64)
    elif column.dtype == pl.String and (table.decimal or trained_mark) != ",":
        values = column.cast(pl.Float64, strict=False)
        odd = column.filter(values.is_null()).drop_nulls().unique().str.strip_chars()
        if not is_missing_number(odd, missing).all():
            values = None
    words = np.zeros(len(table), bool)
    if values is None:
        cells = table.cells(name)
        distinct = cells.drop_nulls().unique()
        distinct = distinct.filter(~is_missing_number(distinct, missing))
        parsed = _parse_spellings(table, name, distinct, trained_mark)
        # A word is carried as infinity, which is no usable number either.
        values = cells.replace_strict(
            distinct, parsed.fill_null(np.inf), default=None, return_dtype=pl.Float64
        )
        array = values.to_numpy(writable=True)
        words = np.isinf(array)
    else:
        array = values.to_numpy(writable=True)
    if missing:
        array[np.isin(array, marker_values(missing))] = np.nan
    words |= np.isinf(array)
    array[words] = np.nan
    return Numbers(array, np.flatnonzero(words))


def is_numeric(table: Table, name: str, numbers: Numbers) -> bool:
    """Whether a column is one of numbers, perhaps with stray words, rather than one of text."""
    if not len(numbers.words) or table.columns[name].dtype.is_numeric():
        return True
    values = numbers.values[~np.isnan(numbers.values)]
    if len(values) >= 9 * len(numbers.words):
        return True
    if not len(values) or table.cells(name).gather(numbers.words).n_unique() > 3:
        return False
    return len(values) > len(numbers.words) or len(np.unique(values)) >= 10


def refuse_words(table: Table, name: str, numbers: Numbers, otherwise: str = "") -> None:
    """Name the first cell that is not a number. `otherwise` offers the caller's own remedy."""
    if not len(numbers.words):
        return
    words = table.cells(name).gather(numbers.words).unique(maintain_order=True).to_list()
    others = f" ({count(len(numbers.words), 'such cell')}: {listing(words)})"
    marker = shlex.quote(words[0][:60])
    remedy = table.remedy(
        file=f"Correct it, or pass --missing {marker} if it marks a missing value.",
        frame="Correct it, or replace it with NaN if it marks a missing value.",
    )
    raise ValueError(
        f"{table.quote(name, numbers.words[0])}, where a finite number is expected"
        f"{others if len(numbers.words) > 1 else ''}. {remedy} {otherwise}".strip()
    )


def _plain(cells: pl.Series) -> pl.Series:
    for pattern, replacement in _PLAIN:
        cells = cells.str.replace_all(pattern, replacement)
    return cells


def _proofs(cells: pl.Series) -> dict[str, int]:
    """For each decimal mark, how many cells are numbers only with that one."""
    point, comma = (cells.str.contains(_NUMBER[mark]) for mark in ".,")
    return {".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())}


def _parse_spellings(
    table: Table, name: str, cells: pl.Series, trained_mark: str | None
) -> pl.Series:
    """Numbers with decimal commas, thousands separators, currency or per cent; null for words."""
    if not cells.str.contains("(?i)[0-9]|^true$|^false$").any():
        return pl.Series([None] * len(cells), dtype=pl.Float64)
    # Amounts in several currencies are not on one scale: all but the commonest are words.
    symbols = cells.str.extract(f"({_CURRENCY})")
    foreign = (symbols != symbols.drop_nulls().mode().min()) if symbols.count() else None
    plain = _plain(cells)
    proofs = _proofs(plain)
    if any(proofs.values()):
        mark = max(proofs, key=lambda mark: proofs[mark])
    else:
        mark = _unproven_mark(table, name, plain, trained_mark)
    digits = plain.str.replace_all(f"[{_GROUPS[mark]}]", "").str.replace(",", ".", literal=True)
    valid = plain.str.contains(_NUMBER[mark])
    if foreign is not None:
        valid &= ~foreign.fill_null(False)
    values = digits.cast(pl.Float64, strict=False).set(~valid, None)
    return values / (1 + 99 * cells.str.ends_with("%").cast(pl.Float64))


def _unproven_mark(table: Table, name: str, cells: pl.Series, trained_mark: str | None) -> str:
    """The decimal mark for a column in which 1,234 or 1.234 could be read either way."""
    unclear = cells.filter(cells.str.contains(r"^[+-]?[0-9]+[.,][0-9]{3}$")).sort()
    if not len(unclear):
        return "."
    commas = unclear.filter(unclear.str.contains(",", literal=True))
    example = (commas if len(commas) else unclear)[0]
    by_delimiter = {",": ".", ";": "," if len(commas) else None}.get(table.delimiter or "")
    mark = table.decimal or by_delimiter or trained_mark or (None if len(commas) else ".")
    small, large = example.replace(",", "."), re.sub("[.,]", "", example)
    if mark is None:
        raise ValueError(
            f"Column {name!r} has {example!r}, which could mean {small} or {large}. "
            "Write its numbers with decimal points and without thousands separators."
        )
    if mark == "," or len(commas):
        table.note(
            f"In column {name!r}, read {example!r} as {small if mark in example else large}."
        )
    return mark
