import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import datasets, mixture, neighbors

import jaxbasics as jb

IRIS = datasets.load_iris().data


def test_kernel_density_matches_scikit_learn():
    expected = neighbors.KernelDensity(bandwidth=0.4).fit(IRIS).score_samples(IRIS + 0.1)
    assert_allclose(jb.fit(jb.KernelDensity(0.4), IRIS).log_density(IRIS + 0.1), expected)


def test_the_tail_and_rows_far_from_the_origin():
    for origin in (0, 30000):
        fitted = jb.fit(jb.KernelDensity(1), np.array([0, 1, 3]) + origin, dtype=np.float32)
        expected = [-686.518, np.log(stats.norm.pdf(2.75, [0, 1, 3]).mean())]
        assert_allclose(fitted.log_density(np.array([40, 2.75]) + origin), expected, rtol=1e-6)


def test_the_default_bandwidth_follows_the_scale():
    x = IRIS[:, 0]
    for scale in (1e-6, 1e6):
        assert_allclose(jb.fit(jb.KernelDensity(), x * scale).bandwidth, scale * x.std() / 150**0.2)
    with pytest.warns(jb.FitWarning, match="all equal"):
        assert jb.fit(jb.KernelDensity(), 0 * x + 0.1).bandwidth == 1


def test_a_sweep_finds_a_sensible_bandwidth():
    x = 1000 * np.random.default_rng(0).normal(size=(300, 2))
    assert 200 < jb.sweep(jb.KernelDensity(), None, x).best["bandwidth"] < 600


def test_the_bandwidth_has_a_gradient(x64):
    folds = jb.splits.kfold(len(IRIS), 2)
    both = jax.jit(jax.value_and_grad(lambda h: jb.cv_loss(jb.KernelDensity(h), IRIS, None, folds)))
    assert_allclose(both(0.5)[1], (both(0.5001)[0] - both(0.4999)[0]) / 2e-4, rtol=1e-5)


def test_anomalies_are_calibrated_on_new_rows():
    # In ten dimensions a row's own kernel is most of its density.
    train, new = np.random.default_rng(0).normal(size=(2, 1100, 10))
    flagged = jb.fit(jb.KernelDensity(), train).is_anomaly(new, quantile=0.1)
    assert 0.06 < flagged.mean() < 0.14


@pytest.mark.parametrize(("ours", "theirs"), [("full", "full"), ("diagonal", "diag")])
def test_a_mixture_matches_scikit_learn(ours, theirs):
    fitted = jb.fit(jb.GaussianMixture(3, covariance=ours, tolerance=1e-12), IRIS)
    peer = mixture.GaussianMixture(3, covariance_type=theirs, tol=1e-12, reg_covar=1e-7)
    peer.set_params(max_iter=1000, n_init=3, random_state=0).fit(IRIS)
    assert_allclose(fitted.log_density(IRIS), peer.score_samples(IRIS), atol=1e-3)
    assert_allclose(np.sort(fitted.proportions), np.sort(peer.weights_), atol=1e-4)
    assert fitted.is_anomaly([IRIS[0], [9, 9, 9, 9]]).tolist() == [False, True]
    with pytest.warns(jb.FitWarning, match="fewer distinct rows"):
        twins = jb.fit(fitted.model, IRIS[np.arange(150) % 2])
    assert np.isfinite(twins.log_density(IRIS)).all()


def test_likelihoods_in_different_dimensions_are_not_compared_silently():
    model = jb.Pipeline(jb.PCA(), jb.KernelDensity(0.4))
    with pytest.warns(jb.FitWarning, match="cannot be compared"):
        jb.sweep(model, {"pca.k": [1, 2]}, IRIS, folds=2)


@pytest.mark.parametrize(("covariance", "far"), [("full", [200, 201]), ("diagonal", [200, 200])])
def test_a_component_that_collapses_on_outliers_is_reported(covariance, far):
    x = IRIS.copy()
    x[:2] = np.array(far)[:, None]
    with pytest.warns(jb.FitWarning, match="collapsed"):
        jb.fit(jb.GaussianMixture(3, covariance=covariance, tolerance=1e-12), x)
