"""Small public data sets that ship with the package, with their credits in `example_data/`."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    import polars as pl

EXAMPLES = ("breast-cancer", "diabetes", "digits", "iris", "wine")


def load_example(name: str) -> "tuple[pl.DataFrame, np.ndarray]":
    """Load a small public data set that ships with the package.

    Args:
        name: "diabetes" for regression, "breast-cancer" for two classes, or "digits", "iris" or
            "wine" for more.

    Returns:
        The features as a Polars frame, and the target as a NumPy array.

    >>> X, y = load_example("iris")
    >>> X.shape, str(y[0])
    ((150, 4), 'setosa')
    """
    import numpy as np  # Imported here, so that `--help` can list the examples at no cost.
    import polars as pl

    frame = pl.read_csv(example_path(name), infer_schema_length=None)
    return frame[:, :-1], np.array(frame[:, -1].to_list())


def example_path(name: str) -> Path:
    """The file of a bundled data set: a gzipped CSV whose last column is the target."""
    if name not in EXAMPLES:
        raise ValueError(f"There is no example {name!r}. Choose from {', '.join(EXAMPLES)}.")
    return Path(__file__).parent / "example_data" / f"{name}.csv.gz"
