"""What is traced once, and what is the same with `jit` and without."""

import chex
import jax
import numpy as np
import pytest

import jaxbasics as jb
from tests.solvers.test_minibatch import LINE, X, Y


@pytest.mark.filterwarnings("ignore:The best")
def test_one_program_serves_every_round_of_halving_and_every_draw():
    @chex.assert_max_traces(n=1)
    def error(outputs, targets, weight):
        return weight @ (outputs - targets) ** 2

    chex.clear_trace_counter()
    metric = jb.metrics.Metric(error, higher_is_better=False)
    grid = {"learning_rate": np.geomspace(1e-3, 0.1, 50)}
    options = {"samples": 16, "halving": True, "folds": 2, "metric": metric}
    for seed in (0, 1):
        result = jb.sweep(LINE.replace(epochs=4), grid, X, Y, seed=seed, **options)
        assert (result.status == "finished").all(1).sum() == 4


class TestCascade(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_outputs_are_those_of_the_layers_by_hand(self):
        model = jb.MLPClassifier(hidden=5, dropout=0.5)
        rows = model._rows(X, np.eye(4)[np.arange(40) % 4], None)
        params = model._start(jax.random.key(0), rows)
        first, last = jax.device_get(params.layers)
        hidden = np.maximum(X @ first.weight.T + first.bias, 0)
        expected = hidden @ last.weight.T + last.bias
        chex.assert_trees_all_close(self.variant(model.apply)(params, X), expected, atol=1e-5)
