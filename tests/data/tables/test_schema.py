import datetime
import decimal
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxbasics.data.tables import Column, Schema, from_frame, infer_schema, is_frame, limits

nan = np.nan


def column_of(read, cells, delimiter="\t", name="v"):
    """A table of these cells, beside a column that is always a feature."""
    rows = [f"{cell}{delimiter}{row % 2}\n" for row, cell in enumerate(cells)]
    return read(f"{name}{delimiter}other\n" + "".join(rows))


def matrix(table, **options):
    return infer_schema(table, **options).encode(table).x


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "NA", " ", "?", "n/a", "-", "#DIV/0!", "NaN", "2"], [1, *[nan] * 7, 2]),
        (["1e3", "+.5", "-2.", "−3"], [1000, 0.5, -2, -3]),
        (["1,234.5", "12,345", "1,23,456"], [1234.5, 12345, 123456]),
        (["1.234,5", "12.345", "1,5e2"], [1234.5, 12345, 150]),
        (["1 234,5", "1\u202f000", "2'000"], [1234.5, 1000, 2000]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1.250", "2.125"], [1.25, 2.125]),
        (["$1,200.50", "($3.00)", "-$4"], [1200.5, -3, -4]),
        (["12%", "0.5 %"], [0.12, 0.005]),
        (["'12%'", "25％", "50﹪"], [0.12, 0.25, 0.5]),
        (["TRUE", "false", ""], [1, 0, nan]),
        (["'-1'", "'1'", "７．５"], [-1, 1, 7.5]),
    ],
)
def test_spellings_of_numbers(read, cells, values):
    assert_allclose(matrix(column_of(read, cells))[:, 0], values, rtol=1e-15)


def test_numbers_come_back_exactly_in_any_dialect(read):
    rng = np.random.default_rng(0)
    for digits in range(6):
        values = (rng.normal(size=30) * 10.0 ** rng.integers(-1, 7, 30)).round(digits)
        values[-1] = 1e6  # with or without separators, it shows which mark is which
        for style in ("", ","):
            english = [f"{value:{style}.{digits}f}" for value in values]
            german = [cell.translate(str.maketrans(".,", ",.")) for cell in english]
            for cells in (english, german):
                assert_array_equal(matrix(column_of(read, cells, ";"))[:, 0], values)


def test_other_columns_settle_thousands_with_a_note(read):
    table = read("a;b\n1.250;0,5\n980;1,5\n")
    assert matrix(table).tolist() == [[1250, 0.5], [980, 1.5]]
    assert table.notes == ["In column 'a', read '1.250' as 1250."]
    assert matrix(read('a,b\n"1,250",1\n980,2\n'))[:, 0].tolist() == [1250, 980]


@pytest.mark.parametrize("text", ["a\tb\n1,250\t1\n2,500\t2\n", "a;b\n1.250;1\n980;2\n"])
def test_doubtful_thousands_are_refused(read, text):
    with pytest.raises(ValueError, match="could mean 1.250 or 1250"):
        infer_schema(read(text))


@pytest.mark.parametrize("word", ["about 7", "inf", "1e999", "1,7", "€3", "1_000", "2024-01-02"])
def test_a_stray_word_is_named(read, word):
    table = column_of(read, ["$1.5", "$2.5", word, "$3.5", "$4.5"])
    with pytest.raises(ValueError, match=f"'v' has '{word}' in line 4.*--missing.*--categorical"):
        infer_schema(table)
    assert_array_equal(matrix(table, missing=[word])[:, 0], [1.5, 2.5, nan, 3.5, 4.5])
    assert len(infer_schema(table, categorical=["V"]).columns[0].levels) == 5


@pytest.mark.parametrize("cell", ["10²", "12.5¹", "10₂", "1½", "①", "1⒉", "１０²"])
def test_a_number_symbol_is_no_digit(read, cell):
    table = column_of(read, ["１．５", "", cell, "－2", "1\u2009000"])
    with pytest.raises(ValueError, match=f"'v' has '{cell}' in line 4"):
        infer_schema(table)
    assert_array_equal(matrix(table, missing=[cell])[:, 0], [1.5, nan, nan, -2, 1000])


def test_a_number_symbol_matches_a_digit_only_after_a_letter(read):
    schema = infer_schema(column_of(read, ["102", "1", "m2"] * 2), categorical=["v"])
    encoded = schema.encode(column_of(read, ["10²", "①", "m²", "１０２"]))
    assert encoded.unseen == {"v": {"10²": 1, "①": 1}}


def test_a_long_table_is_typed_by_all_its_rows(read):
    rows = 60_000
    table = column_of(read, [*range(rows - 1), "oops"], ",")
    with pytest.raises(ValueError, match=f"'oops' in line {rows + 1}"):
        infer_schema(table)
    x = matrix(column_of(read, ["a", "rare", *["b"] * rows], ","))
    assert x.sum(axis=0).tolist() == [1, rows, 1, rows / 2 + 1]


def test_a_sentinel_is_noted_until_it_is_declared(read):
    cells = ["-999", "-999,0", "-999", "1,5", "2", "3", "4", "5"]
    table = column_of(read, cells)
    infer_schema(table)
    assert "--missing -999" in table.notes[0]
    table = column_of(read, cells)
    assert np.isnan(matrix(table, missing=["-999"])).sum() == 3 and not table.notes


@pytest.mark.parametrize(
    ("name", "cell", "reason"),
    [
        ("customerID", lambda row: 7 * row + 100, "an id"),
        ("", lambda row: row, "an id"),
        ("No.", lambda row: row + 1, "an id"),
        ("v", lambda row: f"A-{row}", "an id"),
        ("v", lambda row: f"this is review {row}", "free text"),
        ("v", lambda row: f"2024-03-{row % 9 + 10}T10:00:00Z", "dates"),
        ("v", lambda row: f"{row % 9 + 1}.3.2024", "dates"),
        ("v", lambda row: f"Mar {row % 9 + 1}, 2024", "dates"),
        ("v", lambda row: f"{row % 9}:30 PM", "times"),
        ("v", lambda row: "NA", "empty"),
        ("v", lambda row: "a", "constant"),
        ("v", lambda row: 3.5, "constant"),
        ("dose", lambda row: row + 1, None),
        ("paid", lambda row: 7 * row, None),
        ("body mass index", lambda row: 3 * row, None),
        ("v", lambda row: "x" * (row % 2), None),
    ],
)
def test_what_is_set_aside(read, name, cell, reason):
    dropped = infer_schema(column_of(read, map(cell, range(30)), name=name)).dropped
    assert dropped.get(name or "column_1") == reason


def test_missing_and_unusual_categories(read):
    table = column_of(read, ["None", "b", "NA", "", "b"])
    assert infer_schema(table).feature_names == ["v=b", "v=None", "other"]
    assert matrix(table)[:, :2].tolist() == [[0, 1], [1, 0], [0, 0], [0, 0], [1, 0]]
    assert infer_schema(column_of(read, ["EU", "NA", "AS"])).columns[0].levels == ("AS", "EU", "NA")


def test_nothing_to_learn_from(read):
    with pytest.raises(ValueError, match="No column is left.*'a': constant"):
        infer_schema(read("a,y\n1,2\n1,3\n"), exclude=["y"])


def test_the_limit_on_features_names_the_widest_column(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FEATURES", 5)
    with pytest.raises(ValueError, match="limit is 5. Column 'v' has 9 categories"):
        infer_schema(column_of(read, range(9)), categorical=["v"])


def test_columns_are_matched_by_name(read):
    schema = infer_schema(read("a,b\n1,5\n2,3\n"))
    x = schema.encode(read("B,extra,a\n1,?,10\n")).x
    assert x @ [2, -1] == 19 and x.dtype == np.float64 and x.flags.c_contiguous
    with pytest.raises(ValueError, match="no column 'b'"):
        schema.encode(read("a,c\n1,2\n"))
    with pytest.raises(ValueError, match="'b' has 'many' in line 2"):
        schema.encode(read("a,b\n1,many\n"))
    with pytest.raises(ValueError, match="needs both 'a' and 'A'"):
        infer_schema(read("a,A\n1,5\n2,3\n")).encode(read("a,c\n1,2\n"))


def test_unseen_categories_are_counted(read):
    encoded = infer_schema(column_of(read, "abab")).encode(column_of(read, ["c", "B", "c", "NA"]))
    assert encoded.unseen == {"v": {"c": 2}}
    assert encoded.x[:, :2].tolist() == [[0, 0], [0, 1], [0, 0], [0, 0]]


def test_every_source_encodes_as_every_other(read):
    typed = {"n": [1.5, None, 3.0], "level": [1, 2, 10], "flag": [True, False, True]}
    tables = [
        read("n,level,flag\n1.5,1,true\n,2,false\n3,10,true\n"),
        read("n;level;flag\n1,5;1,0;TRUE\nNA;2,0;FALSE\n3;10,0;TRUE\n"),
        read("n,level,flag\n1.50,01,1\n?,02,0\n3.00,10,1\n"),
        from_frame(pl.DataFrame(typed)),
        from_frame(pl.DataFrame(typed).lazy()),
        from_frame(pd.DataFrame(typed).astype({"level": float})),
        from_frame(pd.DataFrame(typed).convert_dtypes()),
        from_frame(pd.DataFrame(typed).astype(object)),
    ]
    expected = np.array([[1.5, 1, 0, 0, 1], [nan, 0, 1, 0, 0], [3, 0, 0, 1, 1]])
    for training in tables:
        schema = infer_schema(training, categorical=["level"])
        for table in tables:
            assert_array_equal(schema.encode(table).x, expected)
            assert_array_equal(schema.encode(table.take([1])).x, expected[[1]])


def test_one_row_is_read_with_the_training_mark_unless_it_shows_its_own(read):
    schema = infer_schema(read("a;b\n1.250;0,5\n980;1,5\n"))
    assert schema.encode(read("a;b\n1.250;2\n")).x.tolist() == [[1250, 2]]
    assert schema.encode(read("a;b\n1.250;2.5\n")).x.tolist() == [[1.25, 2.5]]
    assert schema.encode(read("a,b\n1.250,2\n")).x.tolist() == [[1.25, 2]]


def test_version_1_json_loads_and_is_written_back_as_it_was(read):
    saved = """{"version": 1, "dropped": {"id": "an id"}, "missing": ["-1"], "decimal": ",",
        "columns": [{"name": "a", "kind": "number", "levels": []},
                    {"name": "b", "kind": "category", "levels": ["x", "y"]}]}"""
    schema = infer_schema(read("id;a;b\n1;0,5;y\n2;-1;x\n3;2;x\n"), missing=["-1"])
    assert Schema.from_json(json.loads(saved)) == schema
    assert Schema.from_json(json.loads(saved)).to_json() == json.loads(saved)
    assert Schema.from_json(schema.to_json()) == schema
    with pytest.raises(ValueError, match="newer"):
        Schema.from_json({"version": 3})
    with pytest.raises(ValueError, match="damaged"):
        Schema.from_json({"version": 1})


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_numbers_in_a_frame_are_deliberate(library):
    rows = np.arange(40)
    frame = library({"x": rows + 1, "ones": rows * 0 + 1, "id": rows * 1.0, "row_id": rows})
    assert is_frame(frame) and not is_frame(frame["x"]) and not is_frame({"x": rows})
    table = from_frame(frame)
    assert infer_schema(table).dropped == {"row_id": "an id"} and not table.notes


def test_pandas_types():
    days = pd.date_range("2024-01-01", periods=3, unit="s")
    frame = pd.DataFrame(
        {
            0: np.array([1, 2, 3], np.float16),
            "code": pd.Categorical([10, 2, None]),
            "text number": ["1.5", " ", "2"],
            "money": [decimal.Decimal("1.10"), None, decimal.Decimal(2)],
            "flag": pd.array([True, None, False]),
            "day": days,
            "zoned": days.tz_localize("Europe/Paris").where(days < days[2]),
            "date": [datetime.date(2024, 1, 1), None, datetime.date(2024, 1, 3)],
            "wait": days - days[0],
        },
        index=[7, 3, 5],
    )
    table = from_frame(frame)
    schema = infer_schema(table)
    assert schema.columns[:2] == (Column("0", "number"), Column("code", "category", ("2", "10")))
    assert schema.dropped == {"day": "dates", "zoned": "dates", "date": "dates", "wait": "times"}
    expected = [[1, 0, 1, 1.5, 1.1, 1], [2, 1, 0, nan, nan, nan], [3, 0, 0, 2, 2, 0]]
    assert_array_equal(schema.encode(table).x, expected)


def test_errors_about_a_frame_name_no_flag():
    with pytest.raises(ValueError, match="'oops' in row 2.*NaN") as error:
        infer_schema(from_frame(pd.DataFrame({"a": [1, 2, "oops", 4]})))
    assert "--" not in str(error.value)
    with pytest.raises(ValueError, match="'inf' in row 1"):
        infer_schema(from_frame(pd.DataFrame({"a": [1, np.inf]})))
    with pytest.raises(ValueError, match="repeats"):
        from_frame(pd.DataFrame([[1, 2]], columns=["a", "a"]))


def test_a_frame_is_never_changed():
    frame = pd.DataFrame({"a": [1.0, -9.0, 3.0]})
    matrix(from_frame(frame), missing=["-9"])[:] = 0
    assert frame["a"].tolist() == [1, -9, 3]


def test_pandas_needs_no_pyarrow():
    code = (
        "import sys; sys.modules['pyarrow'] = None; import pandas, jaxbasics.data.tables as t;"
        "frame = pandas.DataFrame({'a': ['x', None, 'y'], 'b': pandas.array([1, None, 2])});"
        "print(*t.infer_schema(t.from_frame(frame)).feature_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "a=x a=y b"


def test_amounts_with_a_unit_draw_a_note():
    table = from_frame(pl.DataFrame({"mass": [f"{50 + i % 15} kg" for i in range(60)]}))
    assert infer_schema(table).columns[0].kind == "category"
    assert "end in 'kg'" in table.notes[0]
