"""jaxlib 0.10.2 miscompiles some sums with more than 32,768 results. None may reach a score.

`test_large_sums.py` runs this with all of XLA's optimisations on.
"""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, rel_entr, softmax

import jaxbasics as jb
from jaxbasics.runtime.compiler import compiled

RNG = np.random.default_rng(0)
LOGITS = RNG.random((200, 360, 10), np.float32)
TARGETS = np.eye(10, dtype=np.float32)[RNG.integers(10, size=360)]


def optimised(function, *arguments):
    """The result under a user's plain `jit`."""
    return jax.jit(function)(*arguments)


def test_each_of_many_candidates_has_its_own_log_loss():
    losses = optimised(jax.vmap(jb.losses.log_loss, (0, None)), LOGITS, TARGETS)
    assert_allclose(losses, -(TARGETS * log_softmax(LOGITS, -1)).sum(-1), rtol=1e-5)


def test_one_distribution_against_many_in_either_order():
    def both(one, many):
        return jb.kl_divergence(one, many, base=2), jb.kl_divergence(many, one, base=2)

    many = softmax(LOGITS, -1)
    expected = [rel_entr(*pair).sum(-1) / np.log(2) for pair in [(many[0], many), (many, many[0])]]
    assert_allclose(optimised(both, many[0], many), expected, atol=1e-5)


def test_a_cross_entropy_that_is_scaled_afterwards():
    many = softmax(LOGITS, -1)
    found = optimised(lambda p, q: 3 * jb.cross_entropy(p, q, base=2), many[0], many)
    assert_allclose(found, -3 * (many[0] * np.log2(many)).sum(-1), rtol=1e-5)


@pytest.mark.parametrize(
    ("loss", "slope"),
    [
        (jb.losses.softmax_cross_entropy, lambda z, y: softmax(z, -1) - y),
        (jb.losses.pinball, lambda z, y: np.where(z > y, 0.5, -0.5)),
        (jb.losses.hinge, lambda z, y: (1 - 2 * y) * (abs(z) < 1)),
        (jb.losses.tweedie, lambda z, y: np.exp(z / 2) - y * np.exp(-z / 2)),
    ],
)
def test_derivatives_in_many_directions_and_at_many_points(loss, slope):
    def along(z, move):
        return -jax.jvp(lambda z: loss(z, TARGETS), (z,), (move,))[1]

    def both(many):
        one = LOGITS[0]
        return jax.vmap(along, (None, 0))(one, many), jax.vmap(along, (0, None))(many, one)

    pairs = [(LOGITS[0], LOGITS), (LOGITS, LOGITS[0])]
    expected = [-(slope(z, TARGETS) * move).sum(-1) for z, move in pairs]
    assert_allclose(optimised(both, LOGITS), expected, atol=1e-4)


def test_a_verb_compiles_a_users_own_sums_rightly():
    def score(arrays):
        return -(arrays[1][None] * arrays[0]).sum(-1)

    arrays = (LOGITS, TARGETS)
    assert_allclose(compiled(score, arrays).run(arrays), score(arrays), rtol=1e-5)
