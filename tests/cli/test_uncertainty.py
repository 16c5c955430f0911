import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import jaxbasics as jb

UNPENALISED = ("--target", "claims", "--exposure", "years", "--grid", "l2=0", "--test-size", "0")


@pytest.fixture(scope="module")
def policies(customers):
    rng = np.random.default_rng(0)
    years = rng.uniform(1, 9, 200)
    rate = np.exp(customers["age"].to_numpy() / 40) * rng.gamma(4, 0.25, 200)
    columns = {"years": years, "claims": rng.poisson(rate * years), "agent": np.arange(200) // 5}
    return customers.select("age", "plan", **columns)


@pytest.mark.parametrize("kind", ["robust", "clustered"])
def test_errors_are_those_of_statsmodels(cli, policies, write, kind):
    frame = policies.to_pandas()
    groups = frame["agent"] if kind == "clustered" else np.arange(200)
    peer = smf.poisson("claims ~ plan + age", frame, exposure=frame["years"])
    expected = peer.fit(disp=False, cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)

    flags = ("--group" if kind == "clustered" else "--drop", "agent", "--errors", "robust")
    errors = cli.json("sweep", write(policies), *UNPENALISED, *flags)["errors"]
    found = pl.DataFrame(errors["coefficients"])
    assert errors["kind"] == kind and errors["joint_tests"][0]["column"] == "plan"
    intervals = expected.conf_int().loc[["age", "plan[T.plus]", "plan[T.pro]"]]
    assert_allclose(found["low_95", "high_95"], np.exp(intervals), rtol=1e-4)


def test_a_saved_regressor_has_its_errors_and_intervals(cli, policies, write, tmp_path):
    file, folder = write(policies), tmp_path / "run"
    flags = ("--group", "agent", "--errors", "robust", "--out", folder)
    printed = cli("sweep", file, *UNPENALISED, *flags).stdout
    for text in (printed, (folder / "report.html").read_text()):
        assert "rate_ratio" in text and "over 40 independent groups" in text
    assert "Bands and bars are 95%" in (folder / "report.html").read_text()

    found = cli.csv("predict", folder, file, "--interval", "0.8")
    assert found.columns == ["prediction", "low", "high"]
    expected = jb.load(folder / "model.safetensors").predict_interval(policies, 0.8)
    assert_allclose(found["low", "high"].to_numpy().T, expected)
    inside = policies["claims"].is_between(found["low"], found["high"])
    assert inside.mean() == pytest.approx(0.8, abs=0.05)
    assert "between 0 and 1" in cli.error("predict", folder, file, "--interval", "80")


def test_what_has_neither_says_so(cli, trained):
    file, folder, _ = trained
    assert "no prediction intervals" in cli.error("predict", folder, file, "--interval", "0.9")
    answer = cli.json("sweep", file, "--target", "churn", "--errors", "robust")
    assert answer["errors"] is None and "--grid l2=0" in answer["warnings"][-1]
    cli("sweep", file, "--target", "churn", "--errors", "HC3", code=2)


def test_the_remedy_for_overdispersion_is_a_flag(cli, policies, write, tmp_path):
    flags = ("--drop", "agent", "--errors", "classical", "--out", tmp_path / "run")
    (warning,) = cli.json("sweep", write(policies), *UNPENALISED, *flags)["warnings"]
    assert "overdispersed" in warning and "Give --errors robust" in warning
    page = (tmp_path / "run" / "report.html").read_text()
    assert "Give --errors robust" in page and "errors=" not in page
    assert "A funnel is not" in page
