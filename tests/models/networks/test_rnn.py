import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxbasics as jb

rng = np.random.default_rng(0)
LENGTHS = rng.integers(1, 7, 200)
PADDED = rng.normal(size=(200, 6, 2))
LAST_IS_POSITIVE = PADDED[np.arange(200), LENGTHS - 1, 0] > 0


@pytest.fixture(scope="module", params=["plain", "gru"])
def fitted(request):
    model = jb.RNNClassifier(hidden=4, cell=request.param, learning_rate=0.05)
    return jb.fit(model, (PADDED, LENGTHS), LAST_IS_POSITIVE)


def test_it_learns_where_each_sequence_ends(fitted):
    assert np.mean(fitted.predict((PADDED, LENGTHS)) == LAST_IS_POSITIVE) > 0.95


def test_the_cell_is_the_textbooks(fitted):
    (weight, bias), recurrent, output = fitted.params
    expected = []
    for sequence, length in zip(PADDED, LENGTHS, strict=True):
        h = np.zeros(4)
        for x in sequence[:length]:
            a, b = weight @ x + bias, recurrent @ h
            if fitted.model.cell == "plain":
                h = np.tanh(a + b)
            else:
                r, z = expit(a[:4] + b[:4]), expit(a[4:8] + b[4:8])
                h = z * h + (1 - z) * np.tanh(a[8:] + r * b[8:])
        expected.append(output.weight[0] @ h + output.bias[0])
    assert_allclose(fitted.decision_function((PADDED, LENGTHS)), expected, atol=1e-4)


def test_padding_changes_no_result(fitted):
    longer = np.pad(PADDED, ((0, 0), (0, 3), (0, 0)))
    longer[np.arange(9) >= LENGTHS[:, None]] = np.nan
    expected = fitted.decision_function((PADDED, LENGTHS))
    assert_allclose(fitted.decision_function((longer, LENGTHS)), expected, atol=1e-6)
    if fitted.model.cell == "plain":  # the cells share their masking, and this one compiles sooner
        refitted = jb.fit(fitted.model, (longer, LENGTHS), LAST_IS_POSITIVE)
        assert_allclose(refitted.decision_function((PADDED, LENGTHS)), expected, atol=1e-4)


def test_the_core_asks_for_its_mask(fitted):
    with pytest.raises(ValueError, match=r"\(rows, steps, 3\)"):
        fitted.model.apply(fitted.params, PADDED)


def test_it_reads_new_digits_row_by_row(mnist):
    x, y, x_test, y_test = mnist
    fitted = jb.fit(jb.RNNClassifier(hidden=48, epochs=6, learning_rate=0.02), rows(x), y)
    assert np.mean(fitted.predict(rows(x_test)) == y_test) >= 0.9


def rows(pixels):
    return pixels.reshape(-1, 28, 28)
