import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy.signal import correlate
from sklearn.datasets import load_digits

import jaxbasics as jb
from jaxbasics.models.networks.cnn import BLOCK, Filters, convolve


def test_a_convolution_is_scipys_correlation():
    rng = np.random.default_rng(0)
    image, weight, bias = rng.normal(size=(7, 5, 3)), rng.normal(size=(3, 3, 3, 2)), np.r_[1.0, 2]
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)))
    full = np.dstack([correlate(padded, weight[..., i], "valid") for i in range(2)]) + bias
    maps = jax.jit(convolve, static_argnums=2)(Filters(weight, bias), image[None], 2)
    assert_allclose(maps[0], full[::2, ::2], atol=1e-5)


def test_it_reads_new_digits_and_blocks_change_nothing():
    digits = load_digits()
    x, y = digits.images[..., None] / 16, digits.target
    fitted = jb.fit(jb.CNNClassifier(channels=(8, 16), learning_rate=0.02), x[::2], y[::2])
    assert np.mean(fitted.predict(x[1::2]) == y[1::2]) > 0.93
    assert len(x) > BLOCK
    together = jax.jit(fitted.model.apply)(fitted.params, x)
    assert_allclose(together[1::2], fitted.decision_function(x[1::2]), atol=1e-4)
