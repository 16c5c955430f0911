"""A sweep that keeps each fit's params and curves."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

import jaxbasics as jb
from jaxbasics.search.ledger import Ledger

pytestmark = pytest.mark.filterwarnings("ignore:The best .* edge of the grid")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
VALUE = X @ [1.0, -1.0, 0.5] + RNG.normal(size=60)
LABEL = VALUE > 0
FOLDS = jb.splits.kfold(60, 2)
TRAIN, TEST = FOLDS.train > 0, FOLDS.test > 0
BOTH = ("params", "history")
DESCENT = jb.LogisticRegression(solver=jb.GradientDescent(0.5, steps=4))


def pick(params, *place):
    return jax.tree.map(lambda leaf: leaf[place], params)


def test_a_linear_pipeline_keeps_the_exact_fits_in_the_order_of_the_grid():
    x = np.where(RNG.random(X.shape) < 0.1, np.nan, 5 * X + 40)
    labels, penalties = np.digitize(VALUE, [-1, 1]), [1.0, 10.0, 0.1]
    model = jb.Pipeline(jb.Imputer(), jb.StandardScaler(), jb.LogisticRegression())
    result = jb.sweep(model, {"l2": penalties}, x, labels, folds=FOLDS, keep="params")
    logits = jax.vmap(jax.vmap(model.apply, (0, None)), (0, None))(result.params, x)

    for candidate, fold in np.ndindex(3, 2):
        train, test = TRAIN[fold], TEST[fold]
        filled = SimpleImputer().fit(x[train]).transform(x)
        scaled = StandardScaler().fit(filled[train]).transform(filled)
        peer = LogisticRegression(C=1 / penalties[candidate], solver="newton-cg", tol=1e-10)
        peer.fit(scaled[train], labels[train])
        assert_allclose(result.params[-1].coef[candidate, fold], peer.coef_, atol=1e-6)
        assert_allclose(logits[candidate, fold], peer.decision_function(scaled), atol=1e-4)
        expected = log_loss(labels[test], peer.predict_proba(scaled[test]))
        assert_allclose(result.scores[candidate, fold], expected, rtol=1e-6)


@pytest.mark.parametrize("as_table", [np.asarray, sparse.csr_array])
def test_ridge_keeps_the_coefficients_of_a_wide_table_with_two_targets(as_table):
    x, y = np.c_[X, np.random.default_rng(1).normal(size=(60, 50))], np.c_[VALUE, VALUE**2]
    grid = {"l2": [1.0, 30.0]}
    params = jb.sweep(
        jb.LinearRegression(), grid, as_table(x), y, folds=FOLDS, keep="params"
    ).params
    for candidate, fold in np.ndindex(2, 2):
        peer = Ridge(grid["l2"][candidate]).fit(x[TRAIN[fold]], y[TRAIN[fold]])
        assert_allclose(params.coef[candidate, fold], peer.coef_, atol=1e-6)
        assert_allclose(params.intercept[candidate, fold], peer.intercept_, atol=1e-6)


def test_the_history_of_gradient_descent_is_the_textbook_one():
    grid = {"steps": [4, 2], "l2": [3.0]}
    result = jb.sweep(DESCENT, grid, X, LABEL, folds=FOLDS, keep=BOTH)
    history, x = result.history, np.c_[X, np.ones(60)]
    for fold, (train, test) in enumerate(zip(TRAIN, TEST, strict=True)):

        def gradient(theta, train=train):
            errors = expit(x[train] @ theta) - LABEL[train]
            return (errors @ x[train] + 3 * np.r_[theta[:-1], 0]) / train.sum()

        theta = np.zeros(4)
        for step in range(4):
            theta = theta - 0.5 * gradient(theta)
            place = (0, fold, step)
            assert_allclose(
                history.training[place], log_loss(LABEL[train], expit(x[train] @ theta))
            )
            assert_allclose(history.held_out[place], log_loss(LABEL[test], expit(x[test] @ theta)))
            assert_allclose(history.gradient_norm[place], np.linalg.norm(gradient(theta)))
        assert_allclose(result.params.coef[0, fold], theta[:-1])
    assert_allclose(history.held_out[1, :, :2], history.held_out[0, :, :2])
    assert np.isnan(history.held_out[1, :, 2:]).all()


def test_a_checkpoint_holds_what_was_kept(tmp_path, monkeypatch):
    def run(**options):
        grid = {"steps": [4, 2], "l2": [3.0]}
        return jb.sweep(DESCENT, grid, X, LABEL, folds=FOLDS, **options)

    whole, path, record, calls = run(keep=BOTH), tmp_path / "run", Ledger.record, []

    def interrupted_once(*arguments):
        record(*arguments)
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Ledger, "record", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run(keep=BOTH, checkpoint=path)
    for _ in range(2):  # the second time, nothing is left to fit
        resumed = run(keep=BOTH, checkpoint=path)
        assert len(calls) == 4
        assert_array_equal(resumed.params.coef, whole.params.coef)
        assert_array_equal(resumed.history.held_out, whole.history.held_out)

    with pytest.raises(ValueError, match="other settings"):
        run(checkpoint=path)
    whole_file = path.read_bytes()
    place = whole_file.index(whole.params.coef.tobytes())
    path.write_bytes(whole_file[:place] + bytes(8) + whole_file[place + 8 :])
    with pytest.raises(ValueError, match="damaged"):
        run(keep=BOTH, checkpoint=path)


NETWORK = jb.Pipeline(jb.StandardScaler(), jb.MLPClassifier(hidden=4, epochs=8, l2=0.5))
RATES = {"learning_rate": [1e-4, 0.1]}
FAR = X + 20  # a sweep would centre these rows, and params that it learned so would not suit them


@pytest.fixture(scope="module")
def trained():
    return jb.sweep(NETWORK, RATES | {"seed": [0, 1]}, FAR, LABEL, folds=FOLDS, keep=BOTH)


def test_a_network_s_params_and_curves_end_at_its_scores(trained):
    params, history = pick(trained.params, 3, 1), trained.history
    assert history.held_out.shape == (4, 2, 8)
    assert_allclose(history.held_out[..., -1], trained.scores, rtol=1e-5)
    chance = expit(np.asarray(NETWORK.apply(params, FAR), float))
    for rows, curve in [(TRAIN[1], history.training), (TEST[1], history.held_out)]:
        assert_allclose(curve[3, 1, -1], log_loss(LABEL[rows], chance[rows]), rtol=1e-4)

    @jax.jit
    def slopes(params):
        return jax.grad(NETWORK.objective)(params, FAR, LABEL, weight=FOLDS.train[1])[-1]

    norm = np.linalg.norm(np.concatenate([np.ravel(a) for a in jax.tree.leaves(slopes(params))]))
    assert_allclose(history.gradient_norm[3, 1, -1], norm, rtol=1e-3)

    labels = [text.get_text() for text in history.plot().axes[1].get_legend().get_texts()]
    assert labels[0] == f"0.1, {trained.best['seed']} (chosen)"


def test_halving_keeps_the_same_and_drops_a_candidate_with_all_its_seeds(trained):
    options = {"folds": FOLDS, "keep": BOTH, "halving": True, "average": "seed"}
    halved = jb.sweep(NETWORK, RATES | {"seed": [0, 1]}, FAR, LABEL, **options)
    assert halved.status.tolist() == [["dropped"] * 2, ["finished"] * 2]
    expected = trained.history.held_out.reshape(2, 2, 2, 8).mean(1)
    expected[0, :, 4:] = np.nan
    assert_allclose(halved.history.held_out, expected, rtol=1e-4)
    seed_1 = pick(halved.params, 1, 0, 1), pick(trained.params, 3, 0)
    for found, wanted in zip(*map(jax.tree.leaves, seed_1), strict=True):
        assert_allclose(found, wanted, atol=1e-4)


def test_an_early_stop_keeps_the_best_epoch_and_leaves_the_curve_flat():
    model = jb.MLPRegressor(hidden=8, epochs=30, learning_rate=0.2, early_stopping=True, patience=2)
    result = jb.sweep(model, {}, X, VALUE, folds=FOLDS, keep="history")
    for curve, score in zip(result.history.held_out[0], result.scores[0], strict=True):
        last_trained = np.flatnonzero(np.diff(curve))[-1] + 1
        assert last_trained < 29
        assert_allclose(curve[last_trained - 2], score, rtol=1e-5)
    assert not hasattr(result, "params")


@pytest.mark.parametrize(
    ("model", "grid", "options", "words"),
    [
        (jb.KMeans(), {"k": [2, 3]}, {"keep": "params"}, "differ in shape"),
        (jb.LinearRegression(), {}, {"keep": "history"}, "GradientDescent"),
        (jb.LinearRegression(), {}, {"keep": "coef"}, "or a tuple of both"),
        (jb.LinearRegression(), {}, {"keep": "params", "folds": "loo"}, "number of folds"),
        (jb.LinearRegression(), {}, {"keep": "params", "select": "each_target"}, "each_target"),
        (
            jb.LinearRegression(),
            {"l2": np.arange(1000.0)},
            {"keep": "params", "max_memory": 10**5},
            "5,000 fits needs 160 kB",
        ),
    ],
)
def test_what_cannot_be_kept_is_refused(model, grid, options, words):
    with pytest.raises(ValueError, match=words):
        jb.sweep(model, grid, X, VALUE, **options)
