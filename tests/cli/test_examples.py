import numpy as np
import pytest
from sklearn import datasets

import jaxbasics as jb

ORIGINALS = {
    "breast-cancer": datasets.load_breast_cancer,
    "diabetes": lambda: datasets.load_diabetes(scaled=False),
    "digits": datasets.load_digits,
    "iris": datasets.load_iris,
    "wine": datasets.load_wine,
}


@pytest.mark.parametrize("name", ORIGINALS)
def test_an_example_equals_its_source(name):
    (X, y), original = jb.load_example(name), ORIGINALS[name]()
    np.testing.assert_array_equal(X.to_numpy(), original.data)
    labels = original.get("target_names")
    np.testing.assert_array_equal(y, original.target if labels is None else labels[original.target])


def test_an_unknown_example_lists_the_known():
    with pytest.raises(ValueError, match="breast-cancer, diabetes"):
        jb.load_example("../iris")
