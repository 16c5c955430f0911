import jax
import numpy as np
import pytest

import jaxbasics as jb

X = np.random.default_rng(0).normal(size=(60, 3))


def test_a_network_scores_a_shifted_target_as_it_does_the_plain_one():
    model, y = jb.MLPRegressor(hidden=(2,), epochs=2), X.sum(1)
    plain, shifted = (jb.sweep(model, {}, X, y + by, folds=2).best_score for by in (0, 1.7e9))
    assert shifted == pytest.approx(plain, rel=0.01)


def test_a_fit_on_a_tpu_keeps_a_column_far_from_the_origin(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    fitted = jb.fit(jb.StandardScaler(), X + 1.7e9)
    np.testing.assert_allclose(fitted.transform(X + 1.7e9), (X - X.mean(0)) / X.std(0), atol=1e-5)
    assert jb.fit(jb.StandardScaler(), X).dtype == np.float32
