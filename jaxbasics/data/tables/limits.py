"""How large a table may be. Each limit is checked before the memory that it guards is taken."""

import gzip
import statistics
from typing import IO

from jaxbasics.data.memory import require_host_memory

MAX_CELLS = 500_000_000  # rows times columns, as read and as a dense matrix: 4 GB of float64
MAX_FEATURES = 50_000  # columns, likewise
MAX_LEVELS = 1_000  # a text column with more is set aside, unless it is declared categorical
MAX_SPARSE_LEVELS = 100_000  # the same for a sparse matrix, and the words kept of a text column
MAX_LINE_BYTES = 8_000_000


def check_size(
    rows: int, columns: int, what: str, remedy: str = "Use fewer rows or columns."
) -> None:
    """Refuse a table with too many columns or cells. `what` names it in the message."""
    if columns > MAX_FEATURES:
        raise ValueError(
            f"{what} has {columns:,} columns, and the limit is {MAX_FEATURES:,}. {remedy}"
        )
    if rows * columns > MAX_CELLS:
        raise ValueError(
            f"{what} has at least {rows:,} rows of {columns:,} columns, and the limit is "
            f"{MAX_CELLS:,} cells. {remedy}"
        )


def check_bytes(size: int, path: str) -> None:
    """Refuse a file unless it fits in memory twice: as text, and as the cells cut from it."""
    require_host_memory(2 * size, f"Reading {path}", "Use fewer rows or columns.")


def check_text(stream: IO[bytes] | gzip.GzipFile, path: str) -> None:
    """Measure delimited text a block at a time, keeping none of it."""
    size = rows = columns = 0
    while block := stream.read(MAX_LINE_BYTES):
        end = b"\n" if b"\n" in block else b"\r"
        if len(block) == MAX_LINE_BYTES and end not in block:
            raise ValueError(
                f"{path}: line {rows + 1} is longer than the limit of {MAX_LINE_BYTES:,} bytes. "
                "A table has one row in each line."
            )
        columns = columns or _usual_width(block.split(end, 100)[:100])
        size += len(block)
        rows += block.count(end)
        check_size(rows, columns, path)
        check_bytes(size, path)


def _usual_width(lines: list[bytes]) -> int:
    """A low estimate of the cells in a row, before the delimiter is known."""
    unquoted = [b"".join(line.split(b'"')[::2]) for line in lines if line.strip()] or [b""]

    def usual_count(delimiter: int) -> int:
        return statistics.median_low(line.count(delimiter) for line in unquoted)

    return 1 + max(map(usual_count, b"\t;|,"))
