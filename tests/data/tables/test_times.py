"""Dates that are written like numbers are put in the calendar's order, or refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxbasics import splits
from jaxbasics.data.tables import read_times

MONTHS = pd.date_range("2015-01-01", periods=30, freq="MS")
DAYS = pd.date_range("2015-01-01", periods=700)


def written(times, form):
    return [form.format(time) for time in times]


@pytest.mark.parametrize(
    "form",
    ["{:%m.%Y}", "{0.month}.{0.year}", "{:%m/%Y}", "{:%m-%Y}", "{0.year}.{0.month}", "{:%Y.%m}"],
)
@pytest.mark.parametrize("delimiter", ",;")
def test_a_files_months_are_read_in_order(read, form, delimiter):
    lines = [f"{cell}{delimiter}1\n" for cell in ["at", *written(MONTHS, form)]]
    assert_array_equal(splits.time_ranks(read_times(read("".join(lines)), "at")), np.arange(30))


@pytest.mark.parametrize(
    "cells",
    [
        written(MONTHS, "{:%m.%Y}"),
        written(MONTHS, "{:%m%Y}"),
        written(MONTHS, "{:%m.%y}"),
        written(MONTHS[::3], "{:%m.%y}"),
        written(MONTHS, "{:%m%y}"),
        written(MONTHS, "{0.year}.{0.month}"),
        written(MONTHS, "{:%d%m%y}"),
        written(DAYS[::7], "{:%V.%G}"),
        written(DAYS[::7], "{0.year}.{0.week}"),
        written(DAYS[:90], "{:%d.%m}"),
        written(DAYS[:90], "{:%d%m%Y}"),
        written(DAYS, "{:%m%d%Y}"),
        written(DAYS, "{:%d%m%y}"),
        written(DAYS, "{:%m%d%y}"),
    ],
    ids=lambda cells: cells[-1],
)
def test_numbers_that_spell_dates_out_of_order_are_refused(cells):
    for dtype in (float, object):
        with pytest.raises(ValueError, match="not in order of time"):
            splits.forward(np.array(cells, float).astype(dtype))


def test_text_that_packs_a_month_and_a_year_is_refused():
    with pytest.raises(ValueError, match="look like month and year"):
        splits.train_test(30, times=written(MONTHS, "{:%m%Y}"))


@pytest.mark.parametrize(
    "times",
    [
        *(np.array(written(DAYS, form), float) for form in ("{:%Y%m%d}", "{:%y%m%d}", "{:%Y.%j}")),
        *(np.array(written(MONTHS, form), float) for form in ("{:%Y%m}", "{:%y%m}", "{:%y%m%d}")),
        np.array(written(pd.date_range("2001", "2012", freq="MS"), "{:%Y%m}"), int),
        np.array(written(DAYS[:365], "{:%m.%d}"), float),
        np.array(written(DAYS[70:210:7], "{:%Y.%V}"), float),
        (2015 + np.arange(30) / 12).round(2),
        2015 + np.arange(30) / 10,
        ["2015.0", "2015.25", "2015.5", "2015.75"],
        np.arange(100, 1300),
        np.arange(100, 1300) / 100,
        np.arange(195, 206),
        np.arange(12015, 12040),
    ],
    ids=lambda times: str(times[-1]),
)
def test_numbers_that_are_in_order_stay_so(times):
    assert_array_equal(splits.time_ranks(times), np.arange(len(times)))
