"""Race reading, typing and encoding a 100 MB CSV against `pandas.read_csv` alone.

python bench/tables.py [--megabytes 100] [--repeats 3]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from jaxbasics.data.tables import infer_schema, read_table, read_target

# Each is a way to write the same table, with what pandas must be told to read it.
DIALECTS = {
    "plain": ({}, {}),
    "quoted text": ({"quote_style": "non_numeric", "null_value": "NA"}, {}),
    "decimal commas": ({"separator": ";", "decimal_comma": True}, {"sep": ";", "decimal": ","}),
    "spaces after commas": ({}, {"skipinitialspace": True}),
}


def customers(rows):
    """An export with an id, amounts with gaps, counts, categories and a label."""
    rng = np.random.default_rng(0)
    columns = {"customer_id": [f"C{row:08d}" for row in range(rows)]}
    for index in range(12):
        amounts = rng.normal(100, 30, rows).round(4)
        columns[f"amount_{index}"] = np.where(rng.random(rows) < 0.02, np.nan, amounts)
    for index in range(4):
        columns[f"count_{index}"] = rng.poisson(20, rows)
    for index in range(3):
        columns[f"plan_{index}"] = rng.choice(["basic", "family", "premium", "student"], rows)
    columns["churn"] = rng.choice(["yes", "no"], rows)
    return pl.DataFrame(columns).fill_nan(None)


def load(path):
    table = read_table(path)
    read_target(table, "churn")
    return infer_schema(table, exclude=["churn"]).encode(table).x


def timed(function, *arguments, **settings):
    start = time.perf_counter()
    result = function(*arguments, **settings)
    return time.perf_counter() - start, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    bytes_per_row = len(customers(1000).write_csv()) / 1000
    frame = customers(int(options.megabytes * 1e6 / bytes_per_row))

    print(f"{'file':<22}{'MB':>5}{'pandas':>9}{'jaxbasics':>11}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "customers.csv"
        for name, (writing, reading) in DIALECTS.items():
            text = frame.write_csv(**writing)
            path.write_text(text.replace(",", ", ") if "skipinitialspace" in reading else text)
            theirs = ours = np.inf
            for _ in range(options.repeats):
                seconds, expected = timed(pd.read_csv, path, **reading)
                theirs = min(theirs, seconds)
                seconds, x = timed(load, path)
                ours = min(ours, seconds)
            np.testing.assert_allclose(x[:, :16], expected.iloc[:, 1:17].to_numpy(float))
            size = path.stat().st_size / 1e6
            print(f"{name:<22}{size:>5.0f}{theirs:>8.2f}s{ours:>10.2f}s{ours / theirs:>7.1f}")


if __name__ == "__main__":
    main()
