"""`result.report(path)`."""

import html
import re

import numpy as np
import pandas as pd
import pytest

import jaxbasics as jb
from jaxbasics.report.deciles import by_decile

RNG = np.random.default_rng(0)
POLICIES = pd.DataFrame({"<b>age": RNG.normal(size=200), "years": RNG.uniform(0.1, 9, 200)})
CLAIMS = pd.Series(RNG.poisson(POLICIES["years"] * np.exp(POLICIES["<b>age"])), name="claims")


def test_a_sweep_of_counts_leads_with_its_deviance_and_shows_deciles(tmp_path):
    result = jb.sweep(jb.PoissonRegression(), {"l2": [0]}, POLICIES, CLAIMS, exposure="years")
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    answer = html.unescape(re.search('class="answer">([^<]*)', page)[1])
    assert answer.startswith(f"The model's poisson_deviance is {result.best_score:.4g} ±")
    assert f"against {result.baseline:.4g} for a baseline" in answer
    assert "Best for claims: PoissonRegression, l2=0" in page and "<b>" not in page

    rows = re.findall(r"<tr><td>(\d+|all)</td>" + "<td>([^<]*)</td>" * 3, page)
    totals = np.array([[float(cell.replace(",", "")) for cell in row[1:]] for row in rows])
    expected = [200, CLAIMS.sum(), result.out_of_fold().predicted.sum()]
    assert len(rows) == 11
    np.testing.assert_allclose([totals[-1], totals[:-1].sum(0)], [expected] * 2, 1e-3)


def test_deciles_are_those_of_pandas_and_a_weight_is_copies():
    actual, rate, weight = RNG.poisson(3, 50), RNG.uniform(1, 5, 50), np.ones(50)
    totals = by_decile(actual, rate, weight, np.ones(50))
    assert (
        totals.actual.tolist() == pd.Series(actual).groupby(pd.qcut(rate, 10, False)).sum().tolist()
    )

    years, copies = RNG.uniform(1, 2, 50), RNG.integers(3, size=50)
    weighted = by_decile(actual, rate * years, copies, years)
    repeated = by_decile(*(each.repeat(copies) for each in (actual, rate * years, weight, years)))
    np.testing.assert_allclose(weighted[1:], repeated[1:])
    assert (np.diff(weighted.expected / weighted.size) > 0).all()


def test_a_report_that_cannot_be_made_is_refused(tmp_path):
    x = POLICIES.to_numpy()
    with pytest.raises(ValueError, match="this y has several"):
        jb.sweep(jb.LinearRegression(), {}, x[:, :1], x**2).report(tmp_path / "report.html")
    with pytest.raises(ValueError, match="a folder that exists"):
        jb.sweep(jb.LinearRegression(), {}, x, CLAIMS).report(tmp_path / "no" / "report.html")
