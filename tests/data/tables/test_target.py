import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxbasics.data.tables import from_frame, read_keys, read_target, read_times


@pytest.fixture
def column(read):
    return lambda cells: read("x\ty\n" + "".join(f"0\t{cell}\n" for cell in cells))


@pytest.mark.parametrize(
    ("cells", "task", "values", "inferred"),
    [
        (["3", "5", "6"], None, [3.0, 5.0, 6.0], "regression"),
        (["1,5", "2,5", "3"], None, [1.5, 2.5, 3.0], "regression"),
        (["0", "1"], "regression", [0.0, 1.0], "regression"),
        (["0.0", "1.0", "1"], None, [0, 1, 1], "classification"),
        (["0.5", "1.5"], None, [0.5, 1.5], "classification"),
        (["TRUE", "False"], None, [True, False], "classification"),
        (["-5", "70", "3"], "classification", [-5, 70, 3], "classification"),
        (["01", "02", "10"], "classification", ["01", "02", "10"], "classification"),
        ([" no", "yes ", "no"], None, ["no", "yes", "no"], "classification"),
        (["EU", "NA", "AS"], None, ["EU", "NA", "AS"], "classification"),
        ([*"1212x" * 3], "classification", [*"1212x" * 3], "classification"),
    ],
)
def test_task_and_values(column, cells, task, values, inferred):
    target = read_target(column(cells), "Y", task=task)
    assert target.task == inferred and target.present.all()
    assert repr(target.values.tolist()) == repr(values)


def test_rows_without_a_target(column):
    target = read_target(column(["1", "", "NA", "-9", "2", "3"]), "y", missing=["-9"])
    assert target.present.tolist() == [True, False, False, False, True, True]
    assert target.values.tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="no values"):
        read_target(column(["", "NA"]), "y")


def test_na_is_a_label_in_a_frame_and_a_noted_gap_in_a_file(column):
    labels = ["b", "NA", "10"]
    assert read_target(from_frame(pd.DataFrame({"y": labels})), "y").values.tolist() == labels
    target = read_target(column(labels), "y")
    assert target.values.tolist() == ["b", "10"]
    assert target.notes == ("Read 'NA' in column 'y' as a missing target, in 1 row.",)
    assert read_target(column(labels), "y", classes=sorted(labels)).values.tolist() == labels


@pytest.mark.parametrize("task", [None, "regression", "classification"])
def test_a_stray_word_makes_no_class(column, task):
    with pytest.raises(ValueError, match="'oops' in line 4"):
        read_target(column(["0", "1", "oops", "1", "0"]), "y", task=task)


@pytest.mark.parametrize(
    ("cells", "classes", "values"),
    [
        (["1.0", "0", "NA"], [0, 1], [1, 0]),
        (["TRUE", "0"], [False, True], [True, False]),
        (["0,5"], [0.5, 1.5], [0.5]),
        (["1"], ["01", "02"], ["01"]),
        (["YES", "no"], ["no", "yes"], ["yes", "no"]),
        (["a.", "a"], ["a", "a."], ["a.", "a"]),
    ],
)
def test_labels_are_matched_to_a_models_classes(column, cells, classes, values):
    target = read_target(column(cells), "y", classes=np.array(classes))
    assert repr(target.values.tolist()) == repr(values)


def test_a_full_stop_is_dropped_with_a_note(column):
    target = read_target(column([">50K."]), "y", classes=["<=50K", ">50K"])
    assert target.values.tolist() == [">50K"]
    assert target.notes == ("Read the label '>50K.' as '>50K'.",)


@pytest.mark.parametrize("classes", [["a", "b"], ["AA", "aa", "a"]])
def test_an_unknown_or_ambiguous_label_is_refused(column, classes):
    with pytest.raises(ValueError, match="'Aa' in line 3"):
        read_target(column(["a", "Aa"]), "y", classes=classes)


def test_too_many_classes(column):
    with pytest.raises(ValueError, match="1,001 different values"):
        read_target(column(f"name {'x' * row}" for row in range(1, 1002)), "y")


def test_groups(column):
    assert read_keys(column(["b", " a", "b"]), "y").tolist() == ["b", "a", "b"]
    large = from_frame(pl.DataFrame({"y": [2**60, 2**60 + 1]}))
    assert len(set(read_keys(large, "y"))) == 2
    with pytest.raises(ValueError, match="no value in line 3.*needs a group"):
        read_keys(column(["b", "", "b"]), "y")


@pytest.mark.parametrize(
    "cells",
    [
        ["10", "2", "9,5"],
        ["2024-02-01", "2023-12-31 23:59", "2024-01-15T08:00:00"],
        ["2024-01-01T09:00Z", "2024-01-01T10:00+05:00", "2024-01-01T08:00Z"],
        ["01/02/2024", "13/01/2024", "14/01/2024"],
        ["2/1/24 1:00 PM", "1/13/24 9:00 AM", "2/1/24 11:00 AM"],
        ["1 Feb 2024", "5 Dec 2023", "9 Jan 2024"],
        ["2024/2/1", "2024/1/2", "2024/1/10"],
        ["2024-02", "2023-12", "2024-01"],
    ],
)
def test_times_sort(column, cells):
    assert np.argsort(read_times(column(cells), "y")).tolist() == [1, 2, 0]


def test_typed_times_sort():
    days = [datetime.datetime(2024, 1, day) for day in (9, 1, 5)]
    for frame in (pd.DataFrame({"y": days}), pl.DataFrame({"y": days}).cast(pl.Date)):
        assert np.argsort(read_times(from_frame(frame), "y")).tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/01/2024"], "01 February 2024 or 02 January 2024"),
        (["13/01/2024", "01/13/2024"], "not a date like the others"),
        (["2024-01-01", "soon"], "'soon' in line 3"),
        (["2024-01-01", ""], "line 3, but every row needs a time"),
    ],
)
def test_times_are_never_guessed(column, cells, message):
    with pytest.raises(ValueError, match=message):
        read_times(column(cells), "y")
