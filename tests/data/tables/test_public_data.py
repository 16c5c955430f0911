"""Real files, checked against pandas once it is told each file's dialect."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxbasics.cli.wording import FLAGS
from jaxbasics.data.tables import infer_schema, read_table, read_target, read_times

# File: our options, pandas's options, target, classes (0 for regression), columns set aside.
FILES = {
    "penguins.csv": ({}, {}, "species", 3, []),
    "titanic_train.csv": ({}, {}, "Survived", 2, ["PassengerId", "Name", "Ticket", "Cabin"]),
    "Telco-Customer-Churn.csv": ({}, {"na_values": " "}, "Churn", 2, ["customerID"]),
    "bank.csv": ({}, {"sep": ";"}, "y", 2, []),
    "winequality-red.csv": ({}, {"sep": ";"}, "quality", 0, []),
    "breast_cancer_data.csv": ({}, {}, "diagnosis", 2, ["id"]),
    "california_housing.csv": ({}, {}, "median_house_value", 0, []),
    "adult.data": (
        {"header": False},
        {"header": None, "skipinitialspace": True, "na_values": "?"},
        "column_15",
        2,
        [],
    ),
    "mammography.csv": ({"header": False}, {"header": None}, "column_7", 2, []),
    "AirQualityUCI.csv": ({}, {"sep": ";", "decimal": ","}, "C6H6(GT)", 0, ["Date", "Time"]),
    "watermelon3_gbk.csv": ({"encoding": "gbk"}, {"encoding": "gbk"}, "好瓜", 2, []),
    "watermelon3_utf8bom.csv": ({}, {}, "好瓜", 2, []),
}


@pytest.mark.parametrize("file", FILES)
def test_the_matrix_equals_that_of_pandas(data, file):
    ours, theirs, name, classes, dropped = FILES[file]
    table = read_table(data / "tables" / file, **ours)
    schema, target = infer_schema(table, exclude=[name]), read_target(table, name)
    assert list(schema.dropped) == dropped
    assert (len(np.unique(target.values)) if target.task == "classification" else 0) == classes

    frame = pd.read_csv(data / "tables" / file, **theirs).dropna(how="all")
    frame = frame.dropna(how="all", axis=1).set_axis(table.names, axis=1)
    expected = pd.get_dummies(frame.drop(columns=[name, *dropped]), prefix_sep="=")
    assert sorted(schema.feature_names) == sorted(expected)
    assert_allclose(schema.encode(table).x, expected[schema.feature_names].to_numpy(float))


def test_adults_test_file_fits_its_training_file(data):
    train = read_table(data / "tables/adult.data", header=False)
    with pytest.raises(ValueError, match="--skip 1 --no-header"):
        read_table(data / "tables/adult.test", wording=FLAGS)
    test = read_table(data / "tables/adult.test", header=False, skip=1)
    assert infer_schema(train, exclude=["column_15"]).encode(test).unseen == {}
    classes = np.unique(read_target(train, "column_15").values)
    target = read_target(test, "column_15", classes=classes)
    assert len(target.values) == 16281 and np.sum(target.values == ">50K") == 3846


def test_air_qualitys_sentinel_and_dates(data):
    table = read_table(data / "tables/AirQualityUCI.csv", wording=FLAGS)
    infer_schema(table)
    assert "--missing -200" in table.notes[-1]
    assert read_target(table, "C6H6(GT)", missing=["-200"]).present.sum() == 8991
    assert read_times(table, "Date")[0] == np.datetime64("2004-03-10")
