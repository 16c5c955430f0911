import base64
import html
import re

import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from sklearn.preprocessing import scale

import jaxbasics as jb


def pictures(page):
    found = re.findall(r'<img alt="([^"]*)" src="data:image/svg\+xml;base64,([^"]*)"', page)
    return {title: base64.b64decode(html.unescape(data)).decode() for title, data in found}


def test_the_page_leads_with_the_answer_and_needs_no_other_file(trained):
    page = (trained[1] / "report.html").read_text("utf-8")
    assert f"<h1>Best for churn: logistic, l2={trained[2]['best']['l2']:.4g}</h1>" in page
    assert page.index(f"{trained[2]['test_score']:.4g}") < page.index("<img")
    accuracy = trained[2]["scores"]["accuracy"]["test_score"]
    assert f"On 40 test rows, the model gets churn right {accuracy:.1%} of the time" in page
    ranked = re.findall('<th scope="row">([^<]*)', page)
    assert ranked[0] == "age" and sorted(ranked) == ["age", "plan", "spend"]
    assert list(pictures(page)) == [
        *(f"Effect of {name}" for name in ranked),
        "Confusion matrix",
        "ROC curve",
        "Calibration",
        "Sweep of logistic",
        "Learning curve",
        "Coefficient path",
    ]
    assert not re.search(r'<script|<link|(src|href)="(?!data:)', page)


def test_a_listed_coefficient_is_the_effect_of_one_unit(trained, customers):
    page = (trained[1] / "report.html").read_text("utf-8")
    listed = float(re.search(r"<td>age</td><td>([^<]*)", page)[1])
    logits = jb.load(trained[1] / "model.safetensors").decision_function
    effect = logits(customers.with_columns(pl.col("age") + 1)) - logits(customers)
    np.testing.assert_allclose(effect, listed, rtol=1e-3)


def test_the_scores_file_holds_every_candidate(trained):
    table = pl.read_csv(trained[1] / "scores.csv")
    best = table.sort("log_loss_mean").row(0, named=True)
    assert table.columns[:2] == ["model", "l2"]
    assert len(table) == 81
    assert (best["l2"], best["log_loss_mean"]) == (trained[2]["best"]["l2"], trained[2]["cv_score"])


def test_names_and_labels_stay_text(cli, customers, write, tmp_path):
    names = {"age": "<script>年龄", "spend": r"$\x$", "id": "[/b]\x1b[2J id", "churn": "<i>{{y}}"}
    labels = pl.col("churn").replace({"yes": "=1+1", "no": "<b>"})
    file = write(customers.with_columns(labels).rename(names))
    printed = cli("sweep", file, "--target", "<i>{{y}}", "--out", tmp_path / "out").stdout
    assert r"[/b]\x1b[2J id" in printed

    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    drawn = "".join(pictures(page).values())
    assert not re.search("<script|<i>|<b>", page + drawn)
    for text in (page, drawn):
        assert "&lt;script&gt;年龄" in text
        assert r"$\x$" in text
    assert set(cli.csv("predict", tmp_path / "out", file)["prediction"]) == {"'=1+1", "<b>"}


def test_cluster_finds_three_blobs(cli, write, tmp_path):
    truth = np.arange(60) % 3
    x = np.array([[0, 0], [9, 0], [0, 900]])[truth] + np.random.default_rng(0).normal(size=(60, 2))
    file = write(pl.DataFrame({"id": range(60), "a": x[:, 0], "b": x[:, 1]}))
    command, folder = ["cluster", file, "--k", "2:5", "--keep", "id"], tmp_path / "out"
    answer = cli.json(*command, "--out", folder)
    assert (answer["best"], answer["labels"]) == ({"k": 3}, truth.tolist())
    assert answer["score"] == pytest.approx(metrics.silhouette_score(scale(x), truth), rel=1e-3)

    expected = pl.DataFrame({"id": range(60), "cluster": truth})
    assert pl.read_csv(folder / "clusters.csv").equals(expected)
    assert cli.csv(*command).equals(expected)
    assert cli.csv("predict", folder, file)["prediction"].to_list() == truth.tolist()
    assert list(pictures((folder / "report.html").read_text("utf-8"))) == ["Elbow", "Clusters"]
    assert (
        cli.json(
            "cluster", write(pl.DataFrame({"a": x[:, 0], "b": -x[:, 0]}), "two.csv"), "--k", "2:5"
        )["warnings"]
        == []
    )
    assert "no target" in cli.error("evaluate", folder, file)
    assert "--k takes whole numbers" in cli.error("cluster", file, "--k", "1")
