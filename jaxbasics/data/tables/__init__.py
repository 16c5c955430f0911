"""Files and data frames to arrays. Nothing here imports JAX.

A reader gives a `Table` of cells, `infer_schema` decides what each column is, and the `Schema`
encodes that table, or any later one, as a matrix.

From a file or a frame to a `Table`:
    table.py      the `Table` itself; read this first
    files.py      opens a file, and chooses its reader by its first bytes
    delimited.py  CSV and its relatives; workbook.py, parquet.py and frames.py read the rest
    layout.py     finds the header and the data among rows of text

From one column's cells to values:
    numbers.py, dates.py, levels.py (categories), words.py (free text), missing.py (blanks)

From a `Table` to a `Schema`, and with that to a matrix:
    infer.py      learns the schema
    kinds.py      decides what one column is; codes.py tells ids from amounts
    schema.py     the `Schema`, and its encoding of a table; column.py is one column of it
    calendar.py   the features of a date
    scales.py     a column's unit and range, and notes for when a later table's differ
    matrix.py     lays the features side by side

The columns that are not features:
    target.py     the column to predict
    keys.py       groups, times, weights and offsets

All of them use limits.py (how large a table may be), wording.py (whether a message names a
Python argument or a flag) and _polars.py (Polars, imported at its first use).
"""

from jaxbasics.data.tables.column import Column
from jaxbasics.data.tables.files import read_table
from jaxbasics.data.tables.frames import from_frame, is_frame
from jaxbasics.data.tables.infer import infer_schema
from jaxbasics.data.tables.keys import read_amounts, read_keys, read_offsets, read_times
from jaxbasics.data.tables.limits import MAX_CELLS, MAX_FEATURES, MAX_LEVELS
from jaxbasics.data.tables.schema import Encoded, Schema
from jaxbasics.data.tables.table import Table
from jaxbasics.data.tables.target import Target, read_target

__all__ = [
    "MAX_CELLS",
    "MAX_FEATURES",
    "MAX_LEVELS",
    "Column",
    "Encoded",
    "Schema",
    "Table",
    "Target",
    "from_frame",
    "infer_schema",
    "is_frame",
    "read_amounts",
    "read_keys",
    "read_offsets",
    "read_table",
    "read_target",
    "read_times",
]
