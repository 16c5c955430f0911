import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import jaxbasics as jb


def error(fitted, x):
    return np.mean((fitted.inverse_transform(fitted.transform(x)) - x) ** 2)


def test_a_linear_autoencoder_matches_pca_in_any_units():
    x = load_digits().data
    best = error(PCA(8).fit(x), x)
    for offset, scale in [(0, 1), (5e4, 1e3), (0, 1e-6)]:
        moved = offset + scale * x
        ratio = error(jb.fit(jb.Autoencoder(8, hidden=()), moved), moved) / scale**2 / best
        assert 1 <= ratio < 1.02


def test_a_nonlinear_autoencoder_beats_pca_on_new_digits(mnist):
    x, _, x_test, _ = mnist
    fitted = jb.fit(jb.Autoencoder(8, epochs=10), x, dtype=np.float32)
    assert error(fitted, x_test) < 0.9 * error(PCA(8, random_state=0).fit(x), x_test)


@pytest.mark.filterwarnings("ignore:The best")
def test_its_codes_feed_the_next_step():
    x, y = load_digits(n_class=2, return_X_y=True)
    model = jb.Pipeline(jb.Autoencoder(2, hidden=8, epochs=20), jb.LogisticRegression())
    result = jb.sweep(model, {"logisticregression.l2": [1, 10]}, x, y, folds=2, metric="accuracy")
    assert result.scores.min() > 0.95
