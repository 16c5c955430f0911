import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import TimeSeriesSplit

from jaxbasics import splits


@pytest.mark.parametrize("seed", range(10))
def test_folds_partition_the_rows(seed):
    rng = np.random.default_rng(seed)
    rows, count = rng.integers(40, 120), int(rng.integers(2, 7))
    labels, groups = rng.choice(list("abc"), rows), rng.integers(15, size=rows)
    plain = splits.kfold(rows, count, seed=seed)
    by_class = splits.stratified(labels, count, seed=seed)
    by_group = splits.grouped(groups, count, seed=seed)
    for train, test in (plain, by_class, by_group):
        assert_array_equal(test.sum(0), 1)
        assert_array_equal(train, 1 - test)
    assert np.ptp(plain.test.sum(1)) <= 1
    assert all(np.ptp(by_class.test[:, labels == label].sum(1)) <= 1 for label in "abc")
    assert all(np.ptp(by_group.test[:, groups == g], axis=1).max() == 0 for g in set(groups))
    assert_array_equal(by_group.test.sum(1), splits.grouped(groups, count, seed=99).test.sum(1))


def test_forward_folds_match_scikit_learn():
    expected = TimeSeriesSplit(4).split(np.arange(23))
    for train, test, (past, future) in zip(*splits.forward(23, 4), expected, strict=True):
        assert_array_equal(np.flatnonzero(train), past)
        assert_array_equal(np.flatnonzero(test), future)


def test_forward_folds_follow_the_times_and_keep_ties_together():
    times = np.random.default_rng(0).integers(12, size=80)
    for train, test in zip(*splits.forward(times, 3), strict=True):
        assert times[train > 0].max() < times[test > 0].min()


def test_train_validation_test():
    labels = np.repeat([0, 1, 2], [80, 19, 1])
    split = splits.train_test(100, test=0.2, validation=0.1, stratify=labels)
    assert sorted(np.concatenate(split)) == list(range(100))
    assert [np.bincount(labels[part]).tolist() for part in split] == [[56, 13, 1], [8, 2], [16, 4]]


def test_splits_by_group_and_by_time():
    keys = np.random.default_rng(0).integers(20, size=200)
    train, _, test = splits.train_test(200, groups=keys)
    assert not set(keys[train]) & set(keys[test])
    train, validation, test = splits.train_test(200, validation=0.2, times=keys)
    assert keys[train].max() < keys[validation].min() <= keys[validation].max() < keys[test].min()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: splits.kfold(3, 5), "more folds"),
        (lambda: splits.kfold(9, 1), "2 or more"),
        (lambda: splits.grouped([1, 1, 2, 2], 3), "groups"),
        (lambda: splits.grouped([1.0, np.nan, 2, 3], 2), "missing"),
        (lambda: splits.train_test(10, test=1.2), "less than 1"),
        (lambda: splits.train_test(2, test=0.01), "empty"),
    ],
)
def test_impossible_splits_are_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize(
    "times",
    [
        ["2024-01-02", "2023-12-31 23:59", "2024-01-01T08:00:00"],
        ["2024-01-01T09:00Z", "2024-01-01T10:00+05:00", "2024-01-01T08:00Z"],
        ["2024/10/1", "2024/2/9", "2024/2/10"],
        ["2025Q1", "2024Q2", "2024Q4"],
        ["week 10", "week 2", "week 9"],
    ],
)
def test_text_times_go_by_their_meaning(times):
    assert splits.forward(times, 2).train.tolist() == [[0, 1, 0], [0, 1, 1]]
    assert splits.train_test(3, test=0.3, times=np.array(times, object)).test.tolist() == [0]


@pytest.mark.parametrize(
    "times", [["13/01/2024", "01/02/2024"], ["Jan", "Feb"], ["31122023", "01012024"]]
)
def test_text_times_of_uncertain_order_are_refused(times):
    with pytest.raises(ValueError, match="order is not certain.*dates"):
        splits.train_test(2, times=times)
