"""A user's network, unchanged: pytrees as X, class numbers, two logits, hyper and schedules."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from numpy.testing import assert_allclose, assert_array_equal

import jaxbasics as jb
from jaxbasics.data.dataset import read_dataset
from jaxbasics.models.networks.inputs import Inputs

RNG = np.random.default_rng(0)
TOKENS = RNG.integers(6, size=(48, 5))
MASK = np.arange(5) < RNG.integers(1, 6, size=(48, 1))
BATCH = {"tokens": TOKENS, "mask": MASK}
HAS_ZERO = ((TOKENS == 0) & MASK).any(1).astype(int)
X = RNG.normal(size=(48, 2)).astype(np.float32)
FOLDS = jb.splits.kfold(48, 2)


class Bag(nn.Module):
    @nn.compact
    def __call__(self, batch):
        assert (batch["tokens"].dtype, batch["mask"].dtype) == (jnp.int32, bool)
        words = nn.Embed(6, 4)(batch["tokens"])
        return nn.Dense(2)(jnp.where(batch["mask"][..., None], words, 0).sum(1))


def smoothed(logits, labels, smoothing):
    targets = optax.smooth_labels(jax.nn.one_hot(labels, 2), smoothing)
    return optax.softmax_cross_entropy(logits, targets)


def cosine(rate, total_steps):
    return optax.adam(optax.cosine_decay_schedule(rate, total_steps))


FUNCTIONS = {"init": Bag().init, "apply": Bag().apply, "loss": smoothed, "optimizer": cosine}
TEXT = jb.Network(**FUNCTIONS, hyper={"smoothing": 0.1}, learning_rate=0.3, epochs=20)


def zeros(key, x):
    return jnp.zeros((2, 2))


def linear(w, x):
    return x @ w


def test_a_text_model_is_swept_purely_or_by_the_verb_and_saved(tmp_path):
    grid = {"smoothing": [0.05, 0.8]}
    result = jb.sweep(TEXT, grid, BATCH, HAS_ZERO, folds=FOLDS)
    assert result.best == {"smoothing": 0.05}
    pure = jb.cv_scores(TEXT, grid, BATCH, HAS_ZERO, FOLDS, metric="log_loss")
    assert_allclose(pure, result.scores, rtol=1e-3)

    fitted = result.fitted
    assert np.mean(fitted.predict(BATCH) == HAS_ZERO) > 0.95
    own = jax.nn.softmax(jax.jit(fitted.model.apply)(fitted.params, BATCH))
    assert_allclose(fitted.predict_proba(BATCH), own, atol=1e-6)

    fitted.save(path := tmp_path / "text.safetensors")
    loaded = jb.load(path, **FUNCTIONS)
    assert loaded.model == fitted.model
    assert loaded.model.hyper == {"smoothing": 0.05}
    assert_array_equal(loaded.predict_proba(BATCH), fitted.predict_proba(BATCH))
    for other, message in [
        (TOKENS, "fitted on rows of {'mask': 'bool\\[5\\]'"),
        (BATCH | {"tokens": TOKENS[:, :4]}, "padded to the same"),
        (BATCH | {"tokens": TOKENS + 0.5}, "cannot hold"),
    ]:
        with pytest.raises(ValueError, match=message):
            loaded.predict(other)
    with pytest.raises(ValueError, match="no columns"):
        loaded.importance(BATCH, HAS_ZERO)


class Pair(NamedTuple):
    left: np.ndarray
    right: np.ndarray


def start(key, x):
    return jnp.zeros(())


def product(w, x):
    return w * x[0] * x[1]


def test_a_class_of_ones_own_as_x_is_named_on_loading(tmp_path):
    model = jb.Network(start, product, task="regression", learning_rate=0.1)
    pair = Pair(X[:, 0], TOKENS[:, 0])
    fitted = jb.fit(model, pair, 2 * pair.left * pair.right)
    assert fitted.params == pytest.approx(2, abs=0.02)
    fitted.save(path := tmp_path / "pair.safetensors")
    with pytest.raises(ValueError, match="structure="):
        jb.load(path, init=start, apply=product)
    loaded = jb.load(path, init=start, apply=product, structure=pair)
    assert_array_equal(loaded.predict(pair), fitted.predict(pair))


def test_every_leaf_survives_float32_exactly():
    rng = np.random.default_rng(1)
    kinds = [np.int32, np.uint32, np.int16, np.uint8]
    wholes = [rng.integers(np.iinfo(k).min, np.iinfo(k).max, (48, 2, 3), k, True) for k in kinds]
    tree = {"wholes": wholes, "rest": (MASK, X[:, 0], None)}
    inputs = Inputs.of(tree)
    restored = jax.jit(inputs.unpack)(inputs.pack(np, tree, np.float32))
    jax.tree.map(lambda new, old: assert_array_equal(new, old, strict=True), restored, tree)


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (TEXT, BATCH | {"mask": MASK[:9]}, "one number of rows"),
        (TEXT, BATCH | {"tokens": TOKENS.tolist()}, "Turn lists into arrays"),
        (TEXT, BATCH | {"tokens": TOKENS + 2**31}, r"X\['tokens'\].*cannot hold"),
        (TEXT, BATCH | {"mask": MASK * np.nan}, r"X\['mask'\] has 240 NaN"),
        (jb.Pipeline(jb.StandardScaler(), TEXT), (TOKENS, MASK), "Network alone"),
        (jb.MLPClassifier(), BATCH, "Only a jb.Network"),
    ],
)
def test_a_pytree_that_cannot_work_is_refused(model, given, message):
    with pytest.raises(ValueError, match=message):
        jb.fit(model, given, HAS_ZERO)


def test_a_tuple_of_rows_is_still_one_array():
    _, dataset = read_dataset(jb.Network(zeros, linear), tuple(X), HAS_ZERO)
    assert_array_equal(dataset.x, X)


def test_class_numbers_and_two_logits_give_the_usual_objective():
    numbered = jb.Network(zeros, linear, optax.softmax_cross_entropy_with_integer_labels)
    w, classes = RNG.normal(size=(2, 3)).astype(np.float32), TOKENS[:, 0] % 3
    expected = jb.losses.softmax_cross_entropy(X @ w, classes).mean()
    assert numbered.objective(w, X, np.eye(3)[classes]) == pytest.approx(expected)
    expected = jb.losses.binary_cross_entropy(X @ (w[:, 1] - w[:, 0]), HAS_ZERO).mean()
    for model in (numbered, jb.Network(zeros, linear)):
        assert model.objective(w[:, :2], X, HAS_ZERO) == pytest.approx(expected)

    assert np.isnan(numbered.objective(w[:, :2], X, np.full(48, 0.3)))
    with pytest.raises(ValueError, match="wholly of one class"):
        jb.fit(numbered, X, jb.soft_labels(np.full(48, 0.3)))


def tempered(w, x, temperature):
    return x @ w / temperature


def test_the_derivative_in_hyper_matches_finite_differences(x64):
    hyper = {"temperature": 2.0, "smoothing": 0.2}
    model = jb.Network(zeros, tempered, smoothed, hyper=hyper, learning_rate=0.1, epochs=3)
    x, y = X.astype(float), X[:, 0] > 0
    loss_and_slopes = jax.jit(jax.value_and_grad(lambda model: jb.cv_loss(model, x, y, FOLDS)))
    slopes = loss_and_slopes(model)[1].hyper
    for name, value in hyper.items():
        up, down = (loss_and_slopes(model.replace(**{name: value + h}))[0] for h in (1e-5, -1e-5))
        assert slopes[name] == pytest.approx(float(up - down) / 2e-5, rel=1e-5)
        assert abs(slopes[name]) > 1e-3


@pytest.mark.parametrize(
    ("hyper", "message"),
    [
        ({"smooth": 0.1}, "neither apply nor loss"),
        ({"l2": 0.1}, "Network uses"),
        ({"smoothing": "low"}, "takes a number"),
        ([0.1], "Give a dict"),
    ],
)
def test_hyper_is_checked(hyper, message):
    with pytest.raises(ValueError, match=message):
        TEXT.replace(hyper=hyper)


def falling(rate, total_steps):
    return optax.sgd(optax.linear_schedule(rate, 0, total_steps))


def falling_by_default(rate, total_steps=4):
    return falling(rate, total_steps)


@pytest.mark.parametrize(
    ("optimizer", "rows", "distance"),
    [(falling, 48, 6.5), (falling, 24, 3.5), (falling_by_default, 48, 2.5)],
)
def test_a_schedule_runs_from_start_to_end(optimizer, rows, distance):
    """Under a slope of 1, n steps that fall from 1 toward 0 add up to (n + 1) / 2."""
    model = jb.Network(start, constant, descending, task="regression", optimizer=optimizer)
    model = model.replace(learning_rate=1, epochs=3, batch_size=12)
    params, _ = model.solve(X, X[:, 0], weight=np.arange(48) < rows)
    assert params == pytest.approx(distance)


def constant(w, x):
    return jnp.full(len(x), w)


def descending(outputs, y):
    return -outputs


def test_gradient_descent_tells_its_schedule_its_steps():
    told = jb.GradientDescent(0.1, 4, falling)
    by_hand = jb.GradientDescent(0.1, 4, falling_by_default)
    ends = [solver.minimise(lambda w: (w - 1) ** 2, 0.0)[0] for solver in (told, by_hand)]
    assert ends[0] == ends[1] > 0
