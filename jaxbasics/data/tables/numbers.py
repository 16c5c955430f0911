"""Read a column as numbers, however they are written.

The hard part is the decimal mark. A cell such as 1,5 or 1,234.5 is a number under one mark only,
and so *proves* that mark. A cell such as 1,234 is *unclear*. It is read by the mark that other
cells prove, or else by the file's delimiter or the training table's mark, or else refused.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.missing import is_missing_number, marker_values
from jaxbasics.data.tables.table import Table, count, listing

# A column is still numbers, with stray words to be corrected, if it has this many for each word.
_NUMBERS_PER_STRAY = 9
# More words than that are still strays if they are a few placeholders, such as "unknown" or "<0.1",
_MOST_PLACEHOLDERS = 3
# unless they fill half of the column and the numbers have no more values than a category might.
_MOST_CATEGORY_VALUES = 10


def _pattern(decimal: str, group: str) -> str:
    """A regular expression for a number with this decimal mark and these thousands separators."""
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:[{group}][0-9]{{2}})*[{group}][0-9]{{3}})+"
    digits = rf"(?:{grouped}|[0-9]+)(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return rf"^[+-]?(?:{digits})(?:[eE][+-]?[0-9]+)?$"


_GROUPS = {".": ", '’", ",": ". '’"}  # what may separate thousands, by decimal mark
_NUMBER = {mark: _pattern(mark, group) for mark, group in _GROUPS.items()}
_UNCLEAR = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # a fraction, or thousands
_PROOF = re.compile(rf"(?!{_UNCLEAR})-?[0-9]*([.,])[0-9]+")
CURRENCY = "[$€£¥₹₩₽]"
_NUMBER_SYMBOL = r"\p{No}"  # Unicode's "other numbers", such as ², ₂, ½ and ①, which are no digits
# Patterns and their replacements, which leave only a number's sign, digits and separators.
_PLAIN = (
    (r"^'(.*)'$|^'|^=\"(.*)\"$", "${1}${2}"),  # quoted, or marked as text for a spreadsheet
    (rf"\s*{CURRENCY}\s*|\s*%$", ""),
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
    heads = pl.concat([column.head(20_000 // len(text) + 20) for column in text])
    cells = _plain(heads.unique().str.strip_chars())
    # 192.168.100.200 would be a number with a decimal comma, but doesn't show one.
    proofs = _proofs(cells.filter(~cells.str.contains(r"^[0-9]+([.,][0-9]{3})+$")))
    marks = [mark for mark, cells in proofs.items() if cells]
    return marks[0] if len(marks) == 1 else None


def parse_numbers(
    table: Table, name: str, missing: tuple[str, ...] = (), trained_mark: str | None = None
) -> Numbers:
    """The numbers in a column, and the rows that hold something else."""
    key = (name, missing, table.decimal or trained_mark)
    if key not in table.parsed:
        column = _parse_plain(table, name, missing)
        if column is None:
            cells = table.cells(name)
            cells = cells.set(is_missing_number(cells, missing).fill_null(False), None)
            column = _parse_spellings(table, name, cells, trained_mark)
        values = column.fill_null(np.nan).to_numpy(writable=True)
        if missing:
            values[np.isin(values, marker_values(missing))] = np.nan
        words = np.flatnonzero(np.isinf(values))
        values[words] = np.nan
        table.parsed[key] = Numbers(values, words)
    return table.parsed[key]


def numbers_unless_text(table: Table, name: str, missing: tuple[str, ...] = ()) -> Numbers | None:
    """A column's numbers, perhaps with stray words among them; None if it is a column of text."""
    if table.columns[name].dtype.is_numeric():
        return parse_numbers(table, name, missing)
    if not any(looks_numeric(str(cell)) for cell in table.columns[name][:20].to_list()):
        cells = table.sample(name).cells(name).drop_nulls().unique()
        if not (_looks_numeric(_plain(cells)).any() or is_missing_number(cells, missing).all()):
            return None
    numbers = parse_numbers(table, name, missing)
    found = np.count_nonzero(~np.isnan(numbers.values))
    if found >= _NUMBERS_PER_STRAY * len(numbers.words):
        return numbers
    if table.cells(name).gather(numbers.words).n_unique() > _MOST_PLACEHOLDERS:
        return None
    if found > len(numbers.words) or len(np.unique(numbers.values)) > _MOST_CATEGORY_VALUES:
        return numbers
    return None


def refuse_words(table: Table, name: str, numbers: Numbers, otherwise: str = "") -> None:
    """Name the first cell that is not a number. `otherwise` offers the caller's own remedy."""
    if not len(numbers.words):
        return
    words = table.cells(name).gather(numbers.words).unique(maintain_order=True).to_list()
    others = f" ({count(len(numbers.words), 'such cell')}: {listing(words)})"
    mark = table.wording.mark_missing.format(table.wording.quote(words[0][:60]))
    remedy = f"Correct it, or {mark} if it marks a missing value."
    if len(words) > 1 and np.isnan(numbers.values).all():
        remedy = "The column has no number at all: write it as numbers."
    raise ValueError(
        f"{table.quote(name, numbers.words[0])}, where a finite number is expected"
        f"{others if len(numbers.words) > 1 else ''}. {remedy} {otherwise}".strip()
    )


def _plain(cells: pl.Series) -> pl.Series:
    """Cells without what surrounds their digits."""
    if not cells.str.contains(r"[^0-9.,+-]|-$").any():
        return cells
    # NFKC makes full-width digits and unusual spaces plain, but it would also make 102 of 10².
    has_symbol = cells.str.contains(_NUMBER_SYMBOL).fill_null(False)
    cells = cells.zip_with(has_symbol, cells.str.normalize("NFKC"))
    for pattern, replacement in _PLAIN:
        cells = cells.str.replace_all(pattern, replacement)
    return cells


def _looks_numeric(cells: pl.Series) -> pl.Series:
    return cells.str.contains("|".join(_NUMBER.values()))


def _proofs(cells: pl.Series) -> dict[str, int]:
    """For each decimal mark, how many cells are numbers only with that one."""
    point, comma = (cells.str.contains(_NUMBER[mark]) for mark in ".,")
    return {".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())}


def _parse_plain(table: Table, name: str, missing: Sequence[str]) -> pl.Series | None:
    """The quick way, for a column of bare numbers and markers that can be read in one way only."""
    column = table.columns[name]
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64)
    if column.dtype != pl.String:
        return None
    head = [cell for cell in column.head(100).to_list() if cell]
    if any(cell != cell.strip() for cell in head):
        column = column.str.strip_chars()
    proven = {proof[1] for cell in head if (proof := _PROOF.fullmatch(cell.strip()))}
    if "," in proven:
        digits = column.str.replace(",", ".", literal=True)
        points_are_decimal = False
    else:
        digits = column
        is_plain_csv = table.delimiter == "," and table.decimal is None
        points_are_decimal = "." in proven or table.decimal == "." or is_plain_csv
    if not points_are_decimal and column.cast(pl.Binary).bin.contains(b".").any():
        return None  # the points may separate thousands
    values = digits.cast(pl.Float64, strict=False)
    if values.null_count() == column.null_count():
        return values
    rest = column.filter(values.is_null()).unique().drop_nulls().str.strip_chars()
    return values if is_missing_number(rest, missing).all() else None


def _parse_spellings(
    table: Table, name: str, cells: pl.Series, trained_mark: str | None
) -> pl.Series:
    """Numbers with thousands separators, currency or per cent. A word becomes infinity."""
    plain = _plain(cells)
    proofs = _proofs(plain)
    if any(proofs.values()):
        mark = max(proofs, key=lambda mark: proofs[mark])
    else:
        mark = _unproven_mark(table, name, plain, trained_mark)
    valid = plain.str.contains(_NUMBER[mark])
    # Amounts in several currencies are not on one scale: all but the commonest are words.
    symbols = cells.str.extract(f"({CURRENCY})")
    if symbols.count():
        valid &= (symbols == symbols.drop_nulls().mode().min()).fill_null(True)
    digits = plain.str.replace_all(f"[{_GROUPS[mark]}]", "").str.replace(",", ".", literal=True)
    values = digits.cast(pl.Float64, strict=False).set(~valid.fill_null(True), np.inf)
    is_percentage = cells.str.contains("[%％﹪]").cast(pl.Float64)
    divisor = 1 + 99 * is_percentage  # 100 for a percentage, and otherwise 1
    return values / divisor


def _unproven_mark(table: Table, name: str, cells: pl.Series, trained_mark: str | None) -> str:
    """The decimal mark for a column in which 1,234 or 1.234 could be read either way."""
    unclear = cells.filter(cells.str.contains(_UNCLEAR))
    if not len(unclear):
        return "."
    commas = unclear.filter(unclear.str.contains(",", literal=True))
    example = (commas if len(commas) else unclear)[0]
    mark = table.decimal or ("." if table.delimiter == "," else trained_mark)
    if mark:
        assumed = mark
    elif not len(commas):
        assumed = "."
    elif table.delimiter == ";":  # the delimiter of countries that write decimal commas
        assumed = ","
    else:
        assumed = None
    small = example.replace(",", ".")
    large = re.sub("[.,]", "", example)
    # Beside 955, a column's 1.360 is too likely to be in the thousands to be read as a fraction.
    hundreds = cells.str.contains("^[1-9][0-9]{2}$").any()
    doubtful = hundreds and table.delimiter == ";" and assumed in list(example) and mark != "."
    if assumed is None or doubtful:
        raise ValueError(
            f"Column {name!r} has {example!r}, which could mean {small} or {large}. "
            "Write its numbers with decimal points and without thousands separators, "
            "or save the table as xlsx."
        )
    if assumed == "," or len(commas) or (mark is None and table.delimiter == ";"):
        table.note(
            f"In column {name!r}, read {example!r} as {small if assumed in example else large}."
        )
    return assumed
