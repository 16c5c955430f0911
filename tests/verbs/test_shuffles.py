"""Permutation tests where the target belongs to a group."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxbasics as jb
from jaxbasics.data.dataset import read_dataset
from jaxbasics.verbs.shuffles import plan_shuffles

RNG = np.random.default_rng(0)
SUBJECT = RNG.permutation(np.repeat(np.arange(24), np.resize([2, 3, 7], 24)))
ROWS, LABEL = len(SUBJECT), SUBJECT % 2
NOISE = RNG.normal(size=ROWS)
FOLDS = jb.splits.grouped(SUBJECT, 3)


def plan(model, y, weight=None, groups=SUBJECT, folds=FOLDS):
    _, data = read_dataset(model, NOISE[:, None], y, weight=weight)
    shuffled, shuffles = plan_shuffles(data, folds, groups, np.random.default_rng(0))
    return shuffled, list(itertools.islice(shuffles, 10))


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (LABEL, "whole groups"),
        (LABEL ^ (np.arange(ROWS) < 2), "whole groups"),
        (SUBJECT + 1e-3 * NOISE, "whole groups"),
        (SUBJECT + NOISE, "rows within groups"),
        (NOISE + 1e9 * (SUBJECT == 0), "rows within groups"),
        (NOISE > 1.3, "rows within groups"),
    ],
)
def test_whole_groups_move_only_where_rows_hardly_can(y, expected):
    assert plan(jb.LinearRegression(), y)[0] == expected


def test_folds_that_each_have_one_label_move_as_groups():
    folds = jb.splits.from_assignment(SUBJECT % 4)
    assert plan(jb.LogisticRegression(), LABEL, groups=None, folds=folds)[0] == "whole groups"


def test_each_group_takes_the_targets_of_one_other_in_its_fold():
    weight = (np.arange(ROWS) > 0) / np.bincount(SUBJECT[1:])[SUBJECT]
    fold = np.argmax(FOLDS.test, 0)
    for targets, weights in plan(jb.LogisticRegression(), LABEL, weight)[1]:
        pairs = np.unique([SUBJECT[1:], SUBJECT[targets[1:]]], axis=1)
        assert_array_equal(np.sort(pairs), [np.arange(24)] * 2)
        assert_array_equal(fold[targets], fold)
        assert_array_equal(np.flatnonzero(targets == 0), [0])
        assert_allclose(weight[weights], weight)


def test_labels_of_subjects_are_significant_only_where_the_features_tell_them():
    def test(x, y, seed):
        options = {"groups": SUBJECT, "folds": FOLDS, "permutations": 39, "seed": seed}
        return jb.permutation_test(jb.LinearRegression(), {"l2": [1]}, x, y, **options)

    real = test((NOISE + 3 * LABEL)[:, None], LABEL, 0)
    assert real.p_value == 1 / 40 and "whole groups" in repr(real)
    found = []
    for seed in range(30):
        x, y = np.random.default_rng(seed).normal(size=(2, 24))[:, SUBJECT]
        found.append(test((x + 0.1 * NOISE)[:, None], y, seed).p_value - 1 / 80)
    assert stats.kstest(found, "uniform").pvalue > 0.01


def test_a_constant_target_is_refused():
    with pytest.raises(ValueError, match="same in every row"):
        plan(jb.LinearRegression(), np.ones(ROWS))
