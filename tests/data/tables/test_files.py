import csv
import datetime
import gzip
import io
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from jaxbasics.data.tables import delimited, infer_schema, limits, read_table

CLEAN = "size,city,price\n1.5,Köln,10\n2.25,New York,20\n3,Köln,30\n"
X = [[1.5, 1, 0, 10], [2.25, 0, 1, 20], [3, 1, 0, 30]]
SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("2.25", '"2,25"'),
    "aligned": 'size city        price \n1.5  Köln        10\n2.25 "New York"  20\n 3   Köln  30\n',
    "declared delimiter": "sep=;\n" + CLEAN.replace(",", ";"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "spaces": CLEAN.replace(",", " , "),
    "space before a quote": CLEAN.replace("New York", ' "New York"'),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "empty rows": CLEAN.replace("10\n", "10\n,,\n  \n") + " , ,\n",
    "empty columns": CLEAN.replace(",", ",,").replace("\n", ",\n"),
    "comma after the header": CLEAN.replace("price", "price,"),
    "comma after the rows": CLEAN.replace("0\n", "0,\n"),
    "totals": CLEAN + "6.75,Total,60\n",
    "gzip": gzip.compress(CLEAN.encode()),
}


def assert_clean(table):
    schema = infer_schema(table)
    assert schema.feature_names == ["size", "city=Köln", "city=New York", "price"]
    assert schema.encode(table).x.tolist() == X


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_matrix(read, spelling):
    assert_clean(read(SPELLINGS[spelling]))


@pytest.mark.parametrize(
    ("text", "header", "last"),
    [
        ("x\n1,5\n2,5\n", True, ["1,5", "2,5"]),
        ("x,y\n1,5\n2,5\n", True, ["5", "5"]),
        ("home city\nNew York\nSan Jose\n", True, ["New York", "San Jose"]),
        ("1,5;2,5\n3,5;4,5\n", False, ["2,5", "4,5"]),
        ("1,a;b\n2,a;c\n", False, ["a;b", "a;c"]),
    ],
)
def test_a_second_delimiter_inside_the_cells(read, text, header, last):
    table = read(text, header=header)
    assert table.text(table.names[-1]) == last


def test_skipped_rows_are_noted(read):
    assert read(SPELLINGS["empty rows"]).notes == ["Skipped 3 empty rows, from line 3."]
    assert read(SPELLINGS["totals"]).notes == ["Skipped line 5, which holds totals."]


def test_a_row_called_total_that_is_not_one_stays(read):
    table = read(CLEAN + "4,Total,5\n")
    assert len(table) == 4 and "Line 5" in table.notes[0]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_asked_for_and_never_guessed(read, encoding):
    with pytest.raises(ValueError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert_clean(read(CLEAN.encode(encoding), encoding=encoding))


@pytest.mark.parametrize("title", ["Sales\n\n", "Sales,,\n,,\n", "# by: me\n# on: Monday\n"])
def test_a_title_is_named_with_the_lines_to_skip(read, title):
    with pytest.raises(ValueError, match="line 1 .* title.* --skip 2"):
        read(title + CLEAN)
    assert_clean(read(title + CLEAN, skip=2))


def test_a_title_as_wide_as_the_table_is_found_when_a_column_is_not(read):
    with pytest.raises(ValueError, match="--skip 1"):
        read("Sales,by city,in May\n" + CLEAN).find("price")


def test_a_missing_header_is_noticed(read):
    table = read("1,a,5\n2,b,6\n")
    assert "--no-header" in table.notes[0]
    with pytest.raises(ValueError, match="--no-header"):
        table.find("price")
    assert read("1,a,5\n2,b,6\n", header=False).text("column_3") == ["5", "6"]


@pytest.mark.parametrize("line", [2, 30, 301])
@pytest.mark.parametrize("row", ["1,2", "1,2,3,4", "1,2,3,", "1"])
def test_a_ragged_row_is_refused_by_its_line(read, line, row):
    lines = ["a,b,c"] + ["1,2,3"] * 300
    lines[line - 1] = row
    with pytest.raises(ValueError, match=f"line {line} has"):
        read("\n".join(lines))


@pytest.mark.parametrize("long", ["1,2,3,4", "1,2,3,"])
def test_a_long_row_does_not_make_up_for_a_short_one(read, long):
    with pytest.raises(ValueError, match="line 4 has 4 cells"):
        read(f"a,b,c\n1,2,3\n1,2,3\n{long}\n1,2\n1,2,3\n")


def test_rows_that_all_have_an_extra_cell_shift_nothing(read):
    with pytest.raises(ValueError, match="line 2 has 3 cells"):
        read("a,b\n1,2,3\n4,5,6\n")


@pytest.mark.parametrize("closing", ['d"', '"d', "d"])
def test_stray_quotes_merge_no_rows(read, closing):
    with pytest.raises(ValueError, match="quote in line 3"):
        read(f'n,text\n1,a\n2,"b\n3,c\n4,{closing}\n5,e\n')


def test_quotes_that_are_text_or_span_lines(read):
    table = read('n,text\n1,5" disk\n2,"two\nlines"\nx,3" disk\n')
    assert table.text("text") == ['5" disk', "two\nlines", '3" disk']
    assert table.where(2) == "line 5"
    assert table.notes == ["A quoted cell spans several lines in 1 row, first at line 3."]


def test_prose_with_commas_is_not_taken_for_swallowed_rows(read):
    table = read('review,stars\nfine,3\n"Well, then\nit broke",1\n')
    assert table.text("stars") == ["3", "1"]


def test_gaps_in_a_file_of_one_column_are_noted(read):
    table = read("x\n1\n\n2\n")
    assert table.text("x") == ["1", "2"] and "Skipped" in table.notes[0]


def test_the_fast_and_the_careful_parser_agree(read, monkeypatch):
    rng = np.random.default_rng(0)
    cells = ["", "a", "1.5", "a,b", 'say "hi"', " x ", "é", "#", "a;b", '"']
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 16)
    for _ in range(40):
        rows = [[str(row), *rng.choice(cells, 2)] for row in range(8)]
        text = io.StringIO()
        quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]).item()
        csv.writer(text, quoting=quoting).writerows([["n", "a", "b"], *rows[:3], [], *rows[3:]])
        for unused in ("from_rows", None):
            with monkeypatch.context() as patch:
                if unused:
                    patch.delattr(delimited.Layout, unused)
                else:
                    patch.setattr(delimited, "_split_regular", lambda *_: None)
                table = read(text.getvalue())
            assert table.text("b") == [row[2].strip() for row in rows]
            assert table.positions.tolist() == [2, 3, 4, 6, 7, 8, 9, 10]


def test_finding_a_column(read):
    table = read("Price,price2,a,A\n1,2,3,4\n")
    assert table.find(" PRICE ") == "Price" and table.find("a") == "a"
    with pytest.raises(ValueError, match="'Price', 'price2'.*Did you mean 'Price'"):
        table.find("prise")
    with pytest.raises(ValueError, match="could be 'a', 'A'"):
        table.find("a ")


def test_repeated_names_are_numbered(read):
    assert read("a,a,a.1\n1,2,3\n").names == ["a", "a.2", "a.1"]


def test_text_is_as_written_and_take_keeps_the_lines(read):
    table = read("id,v\n007,1\n1.50,2\nNA,3\n,4\n").take([3, 2, 1, 0])
    assert table.text("ID") == ["", "NA", "1.50", "007"]
    assert table.where(0) == "line 5" and len(table.take([])) == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows"),
        (b"a,b\n", "no rows"),
        (b"a,b\n1,\0\n", "NUL character in line 2"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
        (b"PAR1\0\0\0", "damaged Parquet"),
        (b"PK\x03\x04\0\0", "not a workbook"),
    ],
)
def test_unreadable_files(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_path_is_only_a_path(tmp_path):
    path = tmp_path / "price=1" / "[a]*.parquet"
    with pytest.raises(ValueError, match="Can't read"):
        read_table(path)
    path.parent.mkdir()
    with path.open("wb") as file:
        pl.read_csv(CLEAN.encode()).write_parquet(file)
    assert_clean(read_table(path))


def workbook(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return file.getvalue()


def test_a_workbook_with_a_cover_and_a_margin(read):
    frame = pl.read_csv(CLEAN.encode())
    rows = [[], *([None, *row] for row in [frame.columns, *frame.rows()])]
    table = read(workbook(cover=[["Sales"]], data=rows))
    assert_clean(table)
    assert table.where(0) == "line 3" and "'data', and not 'cover'" in table.notes[0]


def test_a_workbook_with_numbers_as_text(read):
    day = datetime.date(2024, 1, 2)
    table = read(
        workbook(data=[["a", "b", "c", "d"], [1.234, "2,5", "1.234", day], [2, 1, 3, day]])
    )
    schema = infer_schema(table)
    assert schema.encode(table).x.tolist() == [[1.234, 2.5, 1234], [2, 1, 3]]
    assert schema.dropped == {"d": "dates"}


def test_the_limit_on_cells(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 8)
    with pytest.raises(ValueError, match="limit is 8 cells"):
        read(CLEAN)


def test_arrays_cost_no_heavy_import():
    code = (
        "import sys, numpy, jaxbasics.data.tables as t; assert not t.is_frame(numpy.zeros(2));"
        "print({'jax', 'polars', 'pandas', 'narwhals'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_repeated_header_is_not_a_row(tmp_path):
    (path := tmp_path / "joined.csv").write_text("plan,churn\nplan,yes\nplan,churn\npro,no\n")
    table = read_table(path)
    assert table.text("churn") == ["yes", "no"]
    assert table.notes == ["Skipped 1 repeated header, from line 3."]
