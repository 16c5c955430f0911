import dataclasses
import datetime
import functools
import json
import os
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import jaxbasics as jb
from jaxbasics.storage.atomic import write_atomically
from jaxbasics.storage.container import read_container, write_container
from jaxbasics.storage.recipe import from_recipe, to_recipe

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "version-1.safetensors"
X = np.random.default_rng(0).normal(size=(12, 2))
Y = 2 * X[:, 0] - X[:, 1]


class Nearest(jb.Estimator):
    """A user's own estimator, with plain containers as parameters: the nearest class mean."""

    task = "classification"
    sharpness: float = jb.continuous(1.0)

    def solve(self, x, y=None, *, weight=None, key=None):
        members = (jnp.c_[1 - y, y] if y.ndim == 1 else y) * weight[:, None]
        means = members.T @ x / members.sum(0)[:, None]
        return {"means": list(means), "nothing": (None, ())}, jb.Info()

    def apply(self, params, x):
        scores = -self.sharpness * ((x[:, None] - jnp.stack(params["means"])[None]) ** 2).sum(2)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def rewritten(path, change):
    """The version-1 file with other content, and a checksum that fits it."""
    content, tensors = read_container(VERSION_1)
    change(content)
    write_container(path, content, tensors)
    return path


def last_step(content):
    return content["model"]["settings"]["steps"][-1]


def test_the_version_1_file_predicts_as_it_always_did():
    fitted = jb.load(VERSION_1)
    rows = pl.DataFrame(
        {
            "plan": ["basic", "家庭", "pro", None],
            "spend": [20.0, None, 75.5, 40.0],
            "months": [3, 30, 12, None],
        }
    )
    assert_allclose(
        fitted.predict_proba(rows)[:, 1],
        [0.548658488137, 0.266655001224, 0.472069949002, 0.244865023379],
        rtol=1e-9,
    )
    assert fitted.predict(rows).tolist() == ["left", "stayed", "left", "stayed"]
    assert fitted.classes.tolist() == ["stayed", "left"]
    assert (fitted.threshold, fitted.metadata) == (0.3, {"target": "outcome"})
    assert (fitted.model.l2, fitted.status) == (2.0, "converged")


def test_the_version_2_file_predicts_as_it_always_did():
    fitted = jb.load(VERSION_1.with_stem("version-2"))
    rows = pl.DataFrame(
        {
            "plan": ["家庭", None],
            "rate": [None, "12%"],
            "joined": ["01/02/2024 09:30", None],
            "note": ["Refund, refund £ please", "ЦЕНА"],
        }
    )
    assert_allclose(fitted.predict_proba(rows)[:, 1], [0.345673854437, 0.755948507731], rtol=1e-9)
    assert fitted.schema.units == {"rate": "%"}


def test_saving_is_repeatable(path, tmp_path):
    jb.load(VERSION_1).save(path)
    jb.load(path).save(tmp_path / "again")
    assert path.read_bytes() == (tmp_path / "again").read_bytes()


@pytest.mark.parametrize(
    "labels",
    [
        [-5, 70, 3],
        ["b", "NA", "10"],
        [2**62, 2**62 + 1, 0],
        [True, False, True],
        [0.1, 0.2, 1e-300],
        np.array(["2020-01-01", "2021-01-01", "1999-12-31"], "M8[D]"),
    ],
    ids=str,
)
@pytest.mark.parametrize("column", [np.asarray, pd.Series, pl.Series])
def test_labels_come_back(labels, column, path):
    x = np.tile([[0.0, 0], [5, 5], [0, 1]], (4, 1))
    y = column(np.tile(labels, 4))
    fitted = jb.fit(Nearest(), x, y)
    fitted.save(path)
    assert_array_equal(fitted.predict(x), np.asarray(y))
    assert_array_equal(jb.load(path, Nearest=Nearest).predict(x), fitted.predict(x), strict=True)


@pytest.mark.parametrize("trained_on", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_are_matched_by_name(trained_on, frame, path):
    fitted = jb.fit(jb.LinearRegression(), trained_on({"a": X[:, 0], "b": X[:, 1]}), Y)
    fitted.save(path)
    for model in (fitted, jb.load(path)):
        assert_allclose(model.predict(frame({"b": [1], "a": [10], "other": ["x"]})), [19])
        with pytest.raises(ValueError, match="'a'"):
            model.predict(frame({"b": [1], "c": [10]}))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_an_unseen_category_is_counted_and_named(frame):
    rows = frame({"months": [1, 2, 3], "spend": [9.0] * 3, "plan": ["gold", "pro", "gold"]})
    with pytest.warns(jb.FitWarning, match="2 rows of 'plan'.*gold"):
        assert len(jb.load(VERSION_1).predict(rows)) == 3


def test_a_class_of_your_own_is_asked_for(path):
    jb.fit(Nearest(sharpness=3), X, Y > 0).save(path)
    with pytest.raises(ValueError, match=r"jb.load\(path, Nearest=Nearest\)"):
        jb.load(path)
    with pytest.raises(ValueError, match="no use for.*Naerest"):
        jb.load(path, Naerest=Nearest)
    assert jb.load(path, Nearest=Nearest).model == Nearest(sharpness=3)


def test_an_equinox_network_with_its_own_optimiser(path):
    def init(key, x):
        return eqx.nn.Linear(x.shape[1], "scalar", key=key)

    def apply(layer, x):
        return jax.vmap(layer)(x)

    def clipped(rate):
        return optax.chain(optax.clip(1.0), optax.sgd(rate))

    fitted = jb.fit(jb.Network(init, apply, task="regression", optimizer=clipped, epochs=2), X, Y)
    fitted.save(path)
    with pytest.raises(ValueError, match=r"jb.load\(path, init=init, apply=apply\)"):
        jb.load(path)
    with pytest.raises(ValueError, match="not those of the model"):
        jb.load(path, init=lambda key, x: {"w": jnp.zeros(2)}, apply=lambda p, x: x @ p["w"])
    assert jb.load(path, init=init, apply=apply, optimizer=clipped).model == fitted.model

    loaded = jb.load(path, init=init, apply=apply)
    assert isinstance(loaded.params, eqx.nn.Linear)
    assert_array_equal(loaded.predict(X), fitted.predict(X))
    with pytest.raises(ValueError, match="your own optimiser, clipped"):
        jb.fit(loaded.model, X, Y)
    saved = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == saved


def test_word_vectors_come_back_as_word_vectors(path):
    fitted = jb.fit(jb.Word2Vec(min_count=1, epochs=1), [["to", "be", "or", "not"]] * 5)
    fitted.save(path)
    assert jb.load(path).nearest("be") == fitted.nearest("be")


def test_named_functions_and_vector_settings_need_no_keyword():
    solver = jb.GradientDescent(optimizer=functools.partial(optax.adam, b1=0.5))
    recipe, needs = to_recipe(jb.LinearRegression(l2=[0.1, np.inf], solver=solver))
    model = from_recipe(json.loads(json.dumps(recipe)), {})
    assert not needs
    assert model.l2.tolist() == [0.1, np.inf]
    assert (model.solver.optimizer.func, model.solver.optimizer.keywords) == (
        optax.adam,
        {"b1": 0.5},
    )


def test_two_functions_for_one_setting_get_two_keywords():
    class Map(jb.Estimator):
        task = "transform"
        function: object = jb.static()

    model = jb.Pipeline(Map(function=jnp.sin), Map(function=jnp.cos), Map(function=jnp.sin))
    recipe, needs = to_recipe(model)
    assert needs == {"Map": "Map", "function": "sin", "function_2": "cos"}
    assert from_recipe(recipe, {"Map": Map, "function": jnp.sin, "function_2": jnp.cos}) == model


def test_a_setting_that_the_file_lacks_takes_its_default(path):
    rewritten(path, lambda content: last_step(content)["settings"].pop("l2"))
    assert jb.load(path).model.l2 == jb.LogisticRegression().l2


@pytest.mark.parametrize(
    "change",
    [
        lambda content: last_step(content)["settings"].update(invented_later=1),
        lambda content: last_step(content).update({"class": "InventedLater"}),
        lambda content: last_step(content).update({"class": "load"}),
        lambda content: last_step(content)["settings"].update(l2={"function": "math.sqrt"}),
    ],
)
def test_names_outside_the_tables_are_refused(change, path):
    with pytest.raises(ValueError, match="Upgrade jaxbasics"):
        jb.load(rewritten(path, change))


def test_a_truncated_file_is_refused(path):
    whole = VERSION_1.read_bytes()
    for size in (0, 5, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            jb.load(path)


def test_any_changed_byte_is_refused(path):
    whole = VERSION_1.read_bytes()
    for place in range(0, len(whole), 7):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(ValueError, match="damaged|not a jaxbasics model"):
            jb.load(path)


def test_foreign_newer_and_absent_files_are_refused(path):
    with pytest.raises(FileNotFoundError):
        jb.load(path)
    path.write_text("a,b\n1,2\n" * 10)
    with pytest.raises(ValueError, match="not a jaxbasics model"):
        jb.load(path)
    safetensors.numpy.save_file({"w": np.ones(3)}, path)
    with pytest.raises(ValueError, match="not a jaxbasics model"):
        jb.load(path)
    safetensors.numpy.save_file({}, path, {"jaxbasics": '{"format_version": 3}'})
    with pytest.raises(ValueError, match="newer format version 3.*Upgrade"):
        jb.load(path)


def test_what_cannot_be_saved_leaves_the_old_file(path):
    fitted = jb.load(VERSION_1)
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match="metadata must be JSON"):
        dataclasses.replace(fitted, metadata={"day": datetime.date.min}).save(path)
    with pytest.raises(ValueError, match="Labels such as"):
        dataclasses.replace(fitted, classes=np.array([datetime.date.min] * 2)).save(path)
    assert path.read_bytes() == b"old"


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space.*model.safetensors"):
        write_atomically(path, b"new")
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_writing_keeps_links_and_permissions(path):
    path.write_bytes(b"old")
    path.chmod(0o600)
    (link := path.with_name("link")).symlink_to(path)
    write_atomically(link, b"new")
    assert (link.is_symlink(), path.read_bytes(), path.stat().st_mode & 0o777) == (
        True,
        b"new",
        0o600,
    )


def test_a_header_that_is_too_large_is_blamed_on_its_largest_part(path, monkeypatch):
    def refuse(*_):  # as at 100 MB
        raise safetensors.SafetensorError("header too large")

    monkeypatch.setattr(safetensors.numpy, "save", refuse)
    with pytest.raises(ValueError, match="model.safetensors.*its metadata"):
        dataclasses.replace(jb.load(VERSION_1), metadata={"notes": "a" * 9999}).save(path)
    assert not path.exists()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_written_to_and_not_replaced(path):
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write_atomically(path, b"new")
        assert pipe.read() == b"new" and path.is_fifo()
