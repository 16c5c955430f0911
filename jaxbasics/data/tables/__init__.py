"""Files and data frames to arrays.

A reader gives a `Table` of cells, `infer_schema` decides what each column is, and the `Schema`
encodes that table, or any later one, as a matrix. Nothing here imports JAX.
"""

from jaxbasics.data.tables.column import Column
from jaxbasics.data.tables.files import read_table
from jaxbasics.data.tables.frames import from_frame, is_frame
from jaxbasics.data.tables.infer import infer_schema
from jaxbasics.data.tables.keys import read_amounts, read_keys, read_times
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
    "read_table",
    "read_target",
    "read_times",
]
