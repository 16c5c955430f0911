"""Numbers that are not amounts, and amounts whose unit changes."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from jaxbasics.data.tables import Schema, from_frame, infer_schema, read_target


@pytest.fixture
def column(read):
    def column(cells, name="v"):
        return read(f"{name}\tother\n" + "".join(f"{c}\t{n % 2}\n" for n, c in enumerate(cells)))

    return column


@pytest.mark.parametrize(
    ("name", "cells", "levels", "note"),
    [
        ("zip", ["02134", "10001", "00501"], ("00501", "02134", "10001"), "leading zeros"),
        ("zip", ["10001", "02134", *["10001"] * 118], ("02134", "10001"), "leading zeros"),
        ("store_id", [3, 10, 2], ("2", "3", "10"), "--group"),
        ("member", ["1", "", "1.0"], ("1",), ""),
        ("member", ["TRUE", "NA"], ("TRUE",), ""),
    ],
)
def test_codes_and_flags_are_categories(column, name, cells, levels, note):
    table = column(cells * 10, name)
    assert infer_schema(table).columns[0].levels == levels
    assert note in "".join(table.notes) and len(table.notes) == bool(note)


def test_a_frame_has_ids_and_flags_too():
    table = from_frame(pl.DataFrame({"shop_id": [1, 2, 3] * 4, "paid": [1.0, None] * 6}))
    assert infer_schema(table).encode(table).x[:2].tolist() == [[1, 0, 0, 1], [0, 1, 0, 0]]


@pytest.mark.parametrize(
    "form", ["2014{:02}15", "2014{:02}", "2014{:02}15T000000", "2014{:02}150930"]
)
def test_compact_dates_are_dates(column, form):
    table = column(form.format(row % 12 + 1) for row in range(48))
    assert infer_schema(table).dropped == {"v": "dates"}
    assert infer_schema(table, dates=True).columns[0].levels == ("trend", "season")


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (526_000_000 + 7_654_321 * np.arange(40), "9-digit number"),
        (["1.1", "1.10", "1.2"], "'1.1', '1.10' count as one number"),
        (["12%", "15", "9%"], "Only some numbers"),
        (20_140_000 + np.arange(40) % 20 * 50, None),
        (["0", "0.5", "10", "-0.25"], None),
        (["0", "5%", "10%"], None),
    ],
)
def test_doubtful_amounts_stay_amounts_with_a_note(column, cells, note):
    table = column(cells)
    assert infer_schema(table).columns[0].kind == "number"
    assert note in table.notes[0] if note else not table.notes


@pytest.mark.parametrize("task", [None, "classification"])
def test_labels_that_are_one_number_stay_apart(column, task):
    labels = ["1.1", "1.10", "1.2"]
    assert read_target(column(labels), "v", task=task).values.tolist() == labels


@pytest.mark.parametrize(
    ("trained", "later", "noted"),
    [("{}%", "{}", True), ("{}", "{} %", True), ("${}", "€{}", True), ("${}", "{}", False)]
    + [("{}%", "{}%", False)],
)
def test_a_unit_that_changes_is_noted(column, trained, later, noted):
    schema = Schema.from_json(infer_schema(column(map(trained.format, [5, 9, 12]))).to_json())
    schema.encode(table := column([later.format(7)]))
    assert [note.startswith("Column 'v'") for note in table.notes] == [True] * noted


def test_a_version_1_model_reads_its_table_as_it_was_trained_to(read):
    """Today's rules would type each of these columns otherwise."""
    numbers = ["column_1", "zip", "day", "rate"]
    columns = [{"name": name, "kind": "number", "levels": []} for name in numbers]
    columns.append({"name": "sold", "kind": "category", "levels": ["20140502T000000"]})
    saved = {"version": 1, "columns": columns, "dropped": {}, "missing": [], "decimal": None}
    table = read(",zip,day,rate,sold\n0,02134,20140502,12%,20140502T000000\n0,00501,20140603,5%,\n")
    x = Schema.from_json(saved).encode(table).x
    assert_array_equal(x, [[0, 2134, 20140502, 0.12, 1], [0, 501, 20140603, 0.05, 0]])
    assert not table.notes
