"""jaxlib 0.10.2 miscompiles some sums with more than 32,768 results. None may reach a score."""

import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy.special import log_softmax

import jaxbasics as jb
from jaxbasics.runtime.compiler import compiled

RNG = np.random.default_rng(0)
LOGITS = RNG.random((200, 360, 10), np.float32)
TARGETS = np.eye(10, dtype=np.float32)[RNG.integers(10, size=360)]


def test_each_of_many_candidates_has_its_own_log_loss():
    losses = jax.jit(jax.vmap(jb.losses.log_loss, (0, None)))(LOGITS, TARGETS)
    assert_allclose(losses, -(TARGETS * log_softmax(LOGITS, -1)).sum(-1), rtol=1e-5)


def test_a_verb_compiles_a_users_own_sums_rightly():
    def score(arrays):
        return -(arrays[1][None] * arrays[0]).sum(-1)

    arrays = (LOGITS, TARGETS)
    assert_allclose(compiled(score, arrays).run(arrays), score(arrays), rtol=1e-5)
