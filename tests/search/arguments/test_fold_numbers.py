"""An array of folds that other tools read otherwise says how it is read here."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import PredefinedSplit

import jaxbasics as jb
from jaxbasics.data.dataset import read_dataset
from jaxbasics.search.arguments.folds import read_folds

NUMBERS = np.array([-1, -1, 0, 0, 1, 1])
MASK = NUMBERS == 1


def held_out(folds):
    _, dataset = read_dataset(jb.LinearRegression(), np.arange(6.0), np.arange(6.0))
    return read_folds(folds, dataset, "regression").test


def test_minus_one_is_a_fold_and_the_remedy_keeps_it_in_training():
    with pytest.warns(jb.FitWarning, match="-1 is read as a fold.*PredefinedSplit"):
        assert_array_equal(held_out(NUMBERS).sum(0), 1)
    assert_array_equal(held_out(PredefinedSplit(NUMBERS)).sum(0), NUMBERS >= 0)


def test_a_mask_is_two_folds_and_the_remedy_makes_it_one():
    with pytest.warns(jb.FitWarning, match="read as two folds"):
        assert_array_equal(held_out(MASK.tolist()), [~MASK, MASK])
    assert_array_equal(held_out([(~MASK, MASK)]), [MASK])
