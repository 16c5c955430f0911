"""Read the table in a spreadsheet."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import re
import zipfile
import zlib
from typing import Any

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.layout import Layout, Row
from jaxbasics.data.tables.limits import check_bytes, check_size
from jaxbasics.data.tables.numbers import decimal_mark
from jaxbasics.data.tables.table import Table, count, listing
from jaxbasics.data.tables.wording import Wording

_DIMENSION = re.compile(rb'<dimension ref="\w+:([A-Z]+)([0-9]+)"')
_COVER_RATIO = 10  # a sheet is taken for a cover if another has over this many times its cells


def read_workbook(data: bytes, path: str, header: bool, skip: int, wording: Wording) -> Table:
    """Read the first visible sheet that holds a table, as text, just as a CSV would be read."""
    import python_calamine as calamine

    _check_unpacked_size(data, path)
    try:
        book = calamine.load_workbook(io.BytesIO(data))
        sheets = [
            _load_sheet(book, sheet.name)
            for sheet in book.sheets_metadata
            if sheet.visible == calamine.SheetVisibleEnum.Visible
            and sheet.typ == calamine.SheetTypeEnum.WorkSheet
        ]
    except calamine.CalamineError as error:
        raise ValueError(
            f"{path} is not a workbook that can be read ({error}). "
            "If it is a zip archive, unpack it; otherwise save it as CSV."
        ) from None
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise ValueError(f"{path} has no rows.")
    # The first sheet, unless it is a cover that is tiny beside another.
    largest = max(sheet.height * sheet.width for sheet in sheets)
    sheet = next(sheet for sheet in sheets if _COVER_RATIO * sheet.height * sheet.width >= largest)
    check_size(sheet.total_height, sheet.total_width, path)
    grid = sheet.to_python(skip_empty_area=False)[skip:]
    # Numbers are written with the same mark as any that the sheet holds as text.
    texts = [value for values in grid[:1000] for value in values if isinstance(value, str)]
    mark = decimal_mark([pl.Series(texts, dtype=pl.String)]) or "."
    rows = [
        Row(line, [_cell_text(value, mark) for value in values])
        for line, values in enumerate(grid, skip + 1)
    ]
    table = Layout.of(rows, path, header, wording).from_rows(rows)
    if others := [other.name for other in sheets if other is not sheet]:
        table.note(f"Read the sheet {sheet.name!r}, and not {listing(others)}.")
    _note_merged_cells(table, sheet, rows)
    return dataclasses.replace(table, decimal=mark)


def _check_unpacked_size(data: bytes, path: str) -> None:
    """An xlsx file is a zip archive, and each of its sheets begins by naming its last cell."""
    damage = contextlib.suppress(zipfile.BadZipFile, zlib.error, RuntimeError)  # calamine words it
    with damage, zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_bytes(sum(part.file_size for part in archive.infolist()), path)
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            with archive.open(name) as sheet:
                last = _DIMENSION.search(sheet.read(4096))
            if last:
                remedy = "Delete the rows and columns beyond the table, or save it as CSV."
                check_size(int(last[2]), _column_number(last[1]), path, remedy)


def _column_number(letters: bytes) -> int:
    """A is 1, Z is 26 and AA is 27."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


def _load_sheet(book: Any, name: str) -> Any:
    import python_calamine as calamine

    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except calamine.MergedCellsNotSupported:  # in an OpenDocument file
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _note_merged_cells(table: Table, sheet: Any, rows: list[Row]) -> None:
    """A merged label may hold for each of its rows, and a merged total for none: don't guess."""
    import python_calamine as calamine

    try:
        blocks = sheet.merged_cell_ranges or ()
    except calamine.MergedCellsNotSupported:  # in an OpenDocument file
        return
    corners = sorted((top + 1 - rows[0].line, left) for (top, left), _ in blocks)
    corners = [(row, left) for row, left in corners if 0 <= row < len(rows)]
    if corners:
        row, left = corners[0]
        table.note(
            f"The sheet has {count(len(corners), 'block')} of merged cells, first in line "
            f"{rows[row].line} ({listing(rows[row].cells[left : left + 1])}). Only the first cell "
            "of a block has its value, and the others count as missing. "
            "If it holds for them all, unmerge the cells and fill them in."
        )


def _cell_text(value: object, mark: str) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", mark)
    return str(value)
