"""Searches larger than a grid: drawn candidates, and successive halving."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxbasics as jb
from jaxbasics.search.arguments.grid import expand
from jaxbasics.search.halving import count_cuts
from tests.solvers.test_minibatch import LINE, X, Y

GRID = {"l2": stats.loguniform(0.01, 100), "k": stats.randint(1, 4), "hidden": [(4,), (8, 8)]}


def test_draws_follow_their_distributions_and_the_seed():
    drawn = expand(GRID, 400, seed=1)
    assert stats.kstest([c["l2"] for c in drawn], GRID["l2"].cdf).pvalue > 0.01
    assert {(type(c["k"]), c["k"]) for c in drawn} == {(int, 1), (int, 2), (int, 3)}
    assert {c["hidden"] for c in drawn} == {(4,), (8, 8)}
    assert drawn[:5] == expand(GRID, 5, seed=1) != expand(GRID, 5, seed=2)


def test_a_list_may_mix_values_with_distributions():
    drawn = expand([{"l2": [0, stats.uniform(1, 1)]}, {"l1": stats.uniform(5, 1)}], 60)
    assert {(key, int(value)) for c in drawn for key, value in c.items()} == {
        ("l2", 0),
        ("l2", 1),
        ("l1", 5),
    }


def test_samples_of_a_plain_grid_are_distinct_however_large_it_is():
    grid = [{"a": [1, 2, 3], "b": [4, 5]}, {"a": []}, {}, {"c": [6, 7]}]
    every, some = expand(grid), expand(grid, 8)
    assert some == [c for c in every if c in some] and len(some) == 8
    assert expand(grid, 100) == every
    assert len(expand(dict.fromkeys("abcd", range(1000)), 3)) == 3


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (LINE, {}, "'l2' is a distribution.*samples="),
        (LINE, {"samples": 2.5}, "samples is 2.5"),
        (LINE, {"samples": 0}, "samples is 0"),
        (jb.LinearRegression(), {"samples": 3, "halving": True}, "between epochs"),
        (LINE, {"samples": 3, "halving": True, "checkpoint": "unused"}, "half-trained"),
    ],
)
def test_a_search_that_cannot_be_made_says_why(model, options, message):
    with pytest.raises(ValueError, match=message):
        jb.sweep(model, {"l2": GRID["l2"]}, X, Y, **options)


@pytest.mark.parametrize(
    ("candidates", "epochs", "cuts"),
    [(1, 30, 0), (2, 30, 1), (16, 30, 2), (200, 100, 5), (200, 1, 0)],
)
def test_halving_ends_at_a_few_finalists_and_begins_with_a_whole_epoch(candidates, epochs, cuts):
    assert count_cuts(candidates, epochs) == cuts


@pytest.mark.filterwarnings("ignore:The best")
def test_finalists_go_on_to_the_scores_of_the_full_search_and_the_dropped_never_win():
    network = LINE.replace(epochs=8, batch_size=8, decay=True, momentum=0.5)
    model, rates = jb.Pipeline(jb.StandardScaler(), network), [*np.geomspace(1e-4, 0.1, 15), 1e30]
    with pytest.warns(jb.FitWarning, match="2 of 32 fits diverged"):
        full, halved = (
            jb.sweep(model, {"learning_rate": rates}, X, Y, folds=2, halving=halving)
            for halving in (False, True)
        )
    assert halved.table()["status"].to_list() == 11 * ["dropped"] + 4 * ["finished"] + [
        "not finite"
    ]
    assert_allclose(halved.scores[11:15], full.scores[11:15], rtol=1e-4)
    assert halved.best == full.best
    assert np.isnan(halved.scores[:11]).all()
    assert_array_equal(np.isnan(halved.train_scores), np.isnan(halved.scores))


def test_the_statuses_keep_the_numbers_that_files_hold():
    labels = ["converged", "finished", "degenerate", "step limit", "not finite", "dropped"]
    assert [jb.Status(number).label for number in range(6)] == labels
