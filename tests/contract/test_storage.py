"""Every estimator survives a model file."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxbasics as jb
from tests.contract.test_contract import CASES

OUTPUT = {
    "regression": jb.Fitted.predict,
    "classification": jb.Fitted.decision_function,
    "clustering": jb.Fitted.decision_function,
    "density": jb.Fitted.log_density,
    "transform": jb.Fitted.transform,
}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_save_and_load_change_nothing(case, tmp_path):
    if reason := case.exempt.get("test_save_and_load_change_nothing"):
        pytest.skip(reason)
    X, y = case.data()
    fitted = jb.fit(case.model, X, y)
    fitted.save(tmp_path / "model.safetensors")
    loaded = jb.load(tmp_path / "model.safetensors", **case.functions)

    assert loaded.model == fitted.model
    (before, tree), (after, loaded_tree) = (
        jax.tree.flatten((each.params, each.info, each.facts)) for each in (fitted, loaded)
    )
    assert loaded_tree == tree
    for old, new in zip(before, after, strict=True):
        assert_array_equal(new, np.asarray(old), strict=True)
    output = OUTPUT[case.model.task]
    assert_array_equal(output(loaded, X), output(fitted, X), strict=True)
