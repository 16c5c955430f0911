"""Files and data frames to arrays.

A reader gives a `Table` of cells, `infer_schema` decides what each column is, and the `Schema`
encodes that table, or any later one, as a matrix. Nothing here imports JAX.
"""

from jaxbasics.tables.files import read_table
from jaxbasics.tables.frames import from_frame, is_frame
from jaxbasics.tables.infer import infer_schema
from jaxbasics.tables.keys import read_keys, read_times
from jaxbasics.tables.limits import MAX_CELLS, MAX_FEATURES, MAX_LEVELS
from jaxbasics.tables.schema import Column, Encoded, Schema
from jaxbasics.tables.table import Table
from jaxbasics.tables.target import Target, read_target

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
    "read_keys",
    "read_table",
    "read_target",
    "read_times",
]
