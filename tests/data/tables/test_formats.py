"""Files that are too large, of another format, or hold unusual types."""

import gzip
import io
import lzma
import os
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from jaxbasics.data.tables import delimited, infer_schema, limits, read_table, read_times


def parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.delenv("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", raising=False)


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (pa.array(pd.period_range("2020-01", periods=3, freq="M").array), "dates"),
        (pa.array(pd.date_range("2024", periods=3, tz="+05:30")), "dates"),
        (pa.array(pd.interval_range(0, 3).array), "neither numbers nor text"),
        (pa.array(["{}"] * 3, pa.json_()), "constant"),
        (pa.array([1, 0, 1], pa.int8()).cast(pa.bool8()), None),
        (pa.array([Decimal(1)] * 3, pa.decimal256(76, 38)), "decimals of more than 38 digits"),
        (pa.array([[1]] * 3, pa.list_view(pa.int8())), "neither numbers nor text"),
        (pa.nulls(3), "empty"),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_every_parquet_type_is_read_or_named(read, column, reason):
    table = read(parquet(pa.table({"^x$": [1.0, 2.0, 4.0], "*": column})))
    schema = infer_schema(table)
    assert schema.dropped.get("*") == reason
    assert schema.encode(table).x[:, 0].tolist() == [1, 2, 4]


def test_a_time_zone_that_is_an_offset_keeps_the_local_clock(read):
    times = pd.date_range("2024-01-01 09:00", periods=2, tz="-03:30")
    table = read(parquet(pa.table({"at": times})))
    assert read_times(table, "at")[0] == np.datetime64("2024-01-01T09:00")
    assert "POLARS_IGNORE_TIMEZONE_PARSE_ERROR" not in os.environ


@pytest.mark.parametrize("names", [[None], ["sample"], ["site", None]])
def test_a_stored_pandas_index_is_no_feature(read, names):
    index = pd.MultiIndex.from_arrays([np.arange(40) // 4] * len(names), names=names)
    frame = pd.DataFrame({"a": np.arange(40) % 7 / 2}, index)
    table = read(parquet(pa.Table.from_pandas(frame)))
    assert infer_schema(table).feature_names == ["a"]
    assert len(table.notes) == (names[0] is not None)


@pytest.mark.parametrize("label", ["", "Unnamed: 0", "level_0", "index"])
def test_an_index_with_gaps_and_repeats_in_a_text_file_is_no_feature(read, label):
    frame = pd.DataFrame({"a": np.arange(60) % 7 / 2}, np.arange(60) // 2 * 3)
    assert infer_schema(read(frame.to_csv(index_label=label))).feature_names == ["a"]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("% by me\n\n@RELATION r\n@attribute a numeric\n@data\n1\n", "ARFF"),
        ("+1 1:0.5 3:-2e3\n-1 2:1\n-1\n", "libsvm"),
        ("# made by dump\n3 qid:1 1:1 2:0.5 # first\n", "libsvm"),
        (lzma.compress(b"a,b\n1,2\n"), "xz"),
    ],
)
def test_other_formats_are_named(read, content, name):
    with pytest.raises(ValueError, match=name):
        read(content)


def test_clock_times_are_not_libsvm(read):
    assert len(read("1 10:30:00\n2 11:45:10\n", header=False)) == 2


def test_tabs_need_no_quoting(read):
    cells = ['"never closed', 'a "quoted" word', 'closed later"', '"whole"']
    table = read("label\tmsg\n" + "".join(f"ham\t{cell}\n" for cell in cells))
    assert table.text("msg") == cells and table.where(3) == "line 5"
    assert read('a\tb\nx\t"two\nlines"\ny\t"z"\n').text("b") == ["two\nlines", "z"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_limits_apply_before_the_file_is_kept(read, monkeypatch, pack):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 100)
    monkeypatch.setattr(limits, "MAX_CELLS", 1000)
    monkeypatch.delattr(delimited, "_lines")
    with pytest.raises(ValueError, match="line 2 is longer than the limit"):
        read(pack(b"a,b\n" + b"1," * 200))
    with pytest.raises(ValueError, match="at least 525 rows of 2 columns"):
        read(pack(b"1,2\n" * 100_000))


def test_a_pipe_can_be_read():
    if not os.path.isdir("/dev/fd"):
        pytest.skip("names a pipe by its descriptor")
    source, sink = os.pipe()
    os.write(sink, gzip.compress(b"a,b\n1,2\n"))
    os.close(sink)
    assert read_table(f"/dev/fd/{source}").text("b") == ["2"]
    os.close(source)


def workbook(fill):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([["a", "region"], [1], [2], [3, "west"]]):
            sheet.write_row(row, 0, cells)
        fill(sheet)
    return file.getvalue()


def test_merged_cells_are_noted(read):
    table = read(workbook(lambda sheet: sheet.merge_range("B2:B3", "east")))
    assert table.text("region") == ["east", "", "west"]
    assert "merged cells, first in line 2 ('east')" in table.notes[0]


def test_a_far_cell_is_refused_before_the_sheet_is_laid_out(read):
    with pytest.raises(ValueError, match="1,048,576 rows of 16,384 columns"):
        read(workbook(lambda sheet: sheet.write("XFD1048576", 1)))


def test_an_open_document_sheet_is_read(tmp_path):
    def cell(value):
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    def label(text):
        paragraph = f"<text:p>{text}</text:p>"
        return f'<table:table-cell office:value-type="string">{paragraph}</table:table-cell>'

    rows = [label("a") + label("b"), cell(1) + cell(2), cell(3) + cell(4)]
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path := tmp_path / "book.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="one">{body}</table:table>')
    table = read_table(path)
    assert infer_schema(table).encode(table).x.tolist() == [[1, 2], [3, 4]]
