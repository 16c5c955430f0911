import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.cluster.hierarchy import linkage
from sklearn import metrics
from sklearn.calibration import calibration_curve

from jaxbasics import plots

rng = np.random.default_rng(0)
POINTS = rng.normal(size=(30, 2))
SCORES = rng.uniform(1, 2, (3, 4))
NAMES = ["$a^$ <b>&", "_月费", r"\$x$"]
LABELS = np.resize(NAMES, 30)

PLOTS = {
    "validation": lambda: plots.validation_curve(NAMES, SCORES, SCORES / 2, chosen=1),
    "path": lambda: plots.coefficient_path([0, 1, 100], SCORES[:, :3], NAMES),
    "heat": lambda: plots.heat_map(SCORES, NAMES, range(4), chosen=(0, 1)),
    "confusion": lambda: plots.confusion_matrix(LABELS, LABELS[::-1]),
    "boundary": lambda: plots.decision_boundary(
        lambda x: LABELS[1 * (x[:, 0] > 0)], POINTS, LABELS
    ),
    "scatter": lambda: plots.cluster_scatter(POINTS, LABELS, POINTS[:3]),
    "tree": lambda: plots.dendrogram(linkage(POINTS[:3]), NAMES, k=2),
}


def svg_texts(figure):
    root = ElementTree.fromstring(plots.svg(figure))
    return {element.text for element in root.iter("{http://www.w3.org/2000/svg}text")}


@pytest.mark.parametrize("name", PLOTS)
def test_names_appear_as_written(name):
    assert set(NAMES) <= svg_texts(PLOTS[name]())


def test_a_script_without_a_font_and_control_characters_are_no_trouble():
    assert "predicted ภาษา 𐀀 a" in svg_texts(plots.residuals([1], [2], name="ภาษา 𐀀\x00a"))


def test_svg_is_repeatable_and_changes_no_setting():
    before = repr(matplotlib.rcParams)
    figure = PLOTS["heat"]()
    assert plots.svg(figure) == plots.svg(figure) == plots.svg(PLOTS["heat"]())
    assert repr(matplotlib.rcParams) == before


def test_svg_stays_small_for_many_points():
    a, b = rng.normal(size=(2, 100_000))
    for figure in (plots.residuals(a, b), plots.roc_curve(a > b, a)):
        assert len(plots.svg(figure)) < 300_000


def test_matplotlib_waits_for_the_first_plot_and_pyplot_is_never_used():
    script = (
        "import sys, jaxbasics as jb; jb.plots, jb.sweep, jb.learning_curve;"
        "assert 'matplotlib' not in sys.modules;"
        "assert jb.plots.residuals([1], [2])._repr_png_().startswith(b'\\x89PNG');"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        ([0.01, 1, 100], "log"),
        ([0, 0.01, 1], "symlog"),
        ([1, 2, 3], "linear"),
        ([1, 25, 50], "linear"),
    ],
)
def test_the_axis_suits_the_values(values, scale):
    ax = Figure().add_subplot()
    assert plots.validation_curve(values[::-1], SCORES, ax=ax) is ax.figure
    assert ax.get_xscale() == scale
    assert_allclose(ax.lines[0].get_xydata(), np.c_[values, SCORES.mean(1)[::-1]])


def test_roc_agrees_with_scikit_learn():
    y, score, weight = POINTS[:, 0] > 0, POINTS.sum(1).round(), rng.uniform(1, 3, 30)
    ax = plots.roc_curve(y, score, weight=weight, threshold=1).axes[0]
    alarms, hits, cuts = metrics.roc_curve(y, score, sample_weight=weight, drop_intermediate=False)
    assert_allclose(ax.lines[1].get_xydata()[: len(hits)], np.c_[alarms, hits])
    assert_allclose(ax.lines[2].get_xydata(), np.c_[alarms, hits][cuts == 1])
    assert ax.get_legend().get_texts()[0].get_text() == f"area {metrics.auc(alarms, hits):.3f}"


def test_confusion_has_a_row_for_each_actual_class():
    figure = plots.confusion_matrix(
        ["a", "a", "b"], ["a", "b", "b"], classes=["b", "a"], weight=[1, 2, 4]
    )
    assert [text.get_text() for text in figure.axes[0].texts] == ["4", "0", "2", "1"]


def test_the_dendrogram_is_cut_between_merges():
    ax = plots.dendrogram(linkage([[0], [1], [4], [11]]), k=2).axes[0]
    assert ax.lines[0].get_ydata()[0] == 5  # the merges are at 1, 3 and 7


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.residuals([1, 2], [1]), "lengths"),
        (lambda: plots.roc_curve([1, 1], [0.2, 0.4]), "some of both"),
        (lambda: plots.roc_curve(["a", "b"], [0.2, 0.4]), "y == label"),
        (lambda: plots.cluster_scatter(SCORES, NAMES), r"PCA\(2\)"),
        (lambda: plots.heat_map(SCORES, NAMES, NAMES), "shape"),
        (lambda: plots.confusion_matrix([1], [2], classes=[1]), "not among"),
    ],
)
def test_bad_input_is_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_calibration_agrees_with_scikit_learn():
    chance = rng.uniform(size=200)
    happened = rng.uniform(size=200) < chance**2
    share, predicted = calibration_curve(happened, chance, n_bins=10, strategy="quantile")
    ax = plots.calibration(happened, chance).axes[0]
    assert_allclose(ax.lines[1].get_xydata(), np.c_[predicted, share])


def test_the_frame_of_an_svg_grows_to_hold_a_long_label():
    frames = [
        ElementTree.fromstring(plots.svg(plots.importance([name], [1]))).get("viewBox").split()
        for name in ("a", "a" * 28)
    ]
    assert float(frames[1][0]) < 0 < float(frames[0][0])
