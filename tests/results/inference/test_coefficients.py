import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

import jaxbasics as jb

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 2)) * [10, 0.1] + [50, -3]
A, B = X.T
FRAME = pl.DataFrame({"a": A, "b": B})


def by_name(fitted):
    return dict(fitted.coefficients().rows())


def test_scalers_around_a_polynomial_are_undone():
    model = jb.Pipeline(
        jb.StandardScaler(), jb.PolynomialFeatures(2), jb.MinMaxScaler(), jb.LinearRegression()
    )
    found = by_name(jb.fit(model, FRAME, 7 + 2 * A - B + 0.5 * A * B + 3 * B**2))
    assert list(found) == ["(intercept)", "a", "b", "a^2", "a × b", "b^2"]
    assert_allclose(list(found.values()), [7, 2, -1, 0, 0.5, 3], atol=1e-7)


def test_pca_is_undone():
    fitted = jb.fit(jb.Pipeline(jb.StandardScaler(), jb.PCA(1), jb.LinearRegression()), X, A + B)
    found = by_name(fitted)
    assert_allclose(found["(intercept)"] + found["x0"] * A + found["x1"] * B, fitted.predict(X))


def test_each_class_gets_coefficients_that_give_its_logit():
    frame = pl.DataFrame({"a": np.r_[np.nan, A[1:]], "kind": np.resize(["p", "q"], 40)})
    model = jb.Pipeline(jb.StandardScaler(), jb.LogisticRegression())
    fitted = jb.fit(model, frame, np.resize(["x", "y", "z"], 40))
    table = fitted.coefficients()
    assert table["class"].to_list() == [label for label in "xyz" for _ in range(4)]
    assert table["feature"].to_list() == ["(intercept)", "a", "kind=p", "kind=q"] * 3
    logits = table["coefficient"].to_numpy().reshape(3, 4) @ [1, A[1], 0, 1]
    assert_allclose(logits, fitted.decision_function(frame[1])[0])


def test_a_model_without_coefficients_says_so():
    with pytest.raises(ValueError, match="StandardScaler.. has no coefficients"):
        jb.fit(jb.StandardScaler(), X).coefficients()


@pytest.mark.filterwarnings("ignore:The best")
def test_the_path_is_ridge_at_each_penalty():
    model = jb.Pipeline(jb.StandardScaler(), jb.LinearRegression())
    y, weight = np.c_[A + B, A * B], np.resize([1.0, 2, 0.5], 40)
    result = jb.sweep(model, {"l2": [30, 0, 2.5]}, FRAME, y, weight=weight)
    path = result.coefficient_path()
    assert (path.values.tolist(), path.features) == ([0, 2.5, 30], ["a", "b"])
    scaled = StandardScaler().fit_transform(X, sample_weight=weight)
    for l2, coef, intercept in zip(path.values, path.coef, path.intercept, strict=True):
        ridge = Ridge(l2).fit(scaled, y, weight)
        assert_allclose(np.c_[coef, intercept], np.c_[ridge.coef_, ridge.intercept_])
    assert path.table().row(-2) == (30, 1, "a", path.coef[2, 1, 0])
    labels = {text.get_text() for text in path.plot().axes[0].get_legend().get_texts()}
    assert labels == {"0: a", "0: b", "1: a", "1: b", "chosen: 0"}
    with pytest.raises(ValueError, match=r"Choose one of \['l2'\]"):
        result.coefficient_path("intercept")
