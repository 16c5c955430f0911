"""The files that commands write."""

import io
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

from jaxbasics.data.tables.table import distinct_names
from jaxbasics.storage.atomic import write_atomically

MODEL, SCORES, REPORT = "model.safetensors", "scores.csv", "report.html"

_OTHER_FORMATS = {".gz", ".json", ".parquet", ".tsv", ".xls", ".xlsx"}
_FORMULA = r"^\s*[=+\-@]"
_NUMBER = r"^[+-]?([0-9][0-9.,]*|[.,][0-9]+)([eE][+-]?[0-9]+)?%?$"


def spare_inputs(outputs: Iterable[Path], *inputs: Path | None) -> None:
    """Refuse to write any of these outputs over one of the inputs."""
    for path in outputs:
        if path.exists() and any(given and path.samefile(given) for given in inputs):
            raise ValueError(f"Writing {path} would overwrite an input. Choose another --out.")


def prepare_folder(folder: Path, names: Iterable[str], source: Path | None) -> None:
    """Find out before the work, and not after it, whether its results can be written."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out takes a folder, but {folder} is a file. Choose another name.")
    spare_inputs((folder / name for name in names), source)
    folder.mkdir(parents=True, exist_ok=True)


def write_csv(columns: Iterable[pl.Series], path: Path | None) -> None:
    """Write UTF-8 to a file, or with None to standard output."""
    if path is not None and path.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(f"The output is CSV, not {path.suffix}. Give --out a name ending in .csv.")
    columns = list(columns)
    names = distinct_names(_as_text(pl.Series([column.name for column in columns])), [])
    safe = (_as_text(c.alias("")) if c.dtype == pl.String else c for c in columns)
    data = pl.DataFrame(dict(zip(names, safe, strict=True))).write_csv().encode()
    if path is None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    else:
        write_atomically(path, data)


def write_png(figure: Any, path: Path) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=150)
    write_atomically(path, picture.getvalue())


def _as_text(cells: pl.Series) -> pl.Series:
    """An apostrophe stops a spreadsheet from running a cell as a formula. Numbers need none."""
    formula = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
    return ("'" + cells).zip_with(formula.fill_null(False), cells)
