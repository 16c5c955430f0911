import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxbasics as jb
from jaxbasics.search.linear import kept, work

MODEL = jb.Pipeline(jb.PCA(3), jb.LogisticRegression())
GRID = {"l2": [0.1, 10.0]}


@pytest.fixture
def steps_fitted(monkeypatch):
    """For each fold that is laid out, whether its steps had to be fitted."""
    calls, transformed = [], work.transformed

    def watched(*arguments):
        calls.append(arguments[-1] is None)
        return transformed(*arguments)

    monkeypatch.setattr(work, "transformed", watched)
    return calls


def test_what_is_kept_is_bounded_and_changes_no_answer(table, steps_fitted, monkeypatch):
    x, _, label = table
    roomy = jb.sweep(MODEL, GRID, x, label)
    expected = roomy.out_of_fold().logits
    assert steps_fitted == [True] * 5 + [False] * 5

    limit = roomy._search.kept.size // 2
    monkeypatch.setattr(kept, "MOST_BYTES", limit)
    tight = jb.sweep(MODEL, GRID, x, label)
    held = tight._search.kept
    arrays = jax.tree.leaves([*held.steps.values(), *(s.theta for s in held.solutions.values())])
    assert 0 < sum(np.asarray(array).nbytes for array in arrays) <= limit
    assert_allclose(tight.out_of_fold().logits, expected, atol=1e-2)
    assert any(steps_fitted[-5:])


def test_a_low_max_memory_lowers_the_allowance():
    assert kept.allowance(10**6) == 50_000
    assert kept.allowance(10**12) == kept.MOST_BYTES
