"""How large a table may be. Each limit is checked before the memory that it guards is taken."""

MAX_CELLS = 500_000_000  # rows times columns, before and after encoding: 4 GB of float64
MAX_FEATURES = 50_000  # columns, before and after encoding
MAX_LEVELS = 1_000  # a text column with more is set aside, unless it is declared categorical


def check_size(
    rows: int, columns: int, what: str, remedy: str = "Use fewer rows or columns."
) -> None:
    if columns > MAX_FEATURES:
        raise ValueError(
            f"{what} has {columns:,} columns, and the limit is {MAX_FEATURES:,}. {remedy}"
        )
    if rows * columns > MAX_CELLS:
        raise ValueError(
            f"{what} has at least {rows:,} rows of {columns:,} columns, and the limit is "
            f"{MAX_CELLS:,} cells. {remedy}"
        )
