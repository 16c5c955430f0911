"""Word vectors by skip-gram with negative sampling (Mikolov and others, 2013).

Each epoch drops some of the frequent words, and then takes a step of gradient descent on each
passage of the rest. The learning rate falls linearly to zero. There is no test of convergence:
training ends after `epochs` epochs.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbasics import losses
from jaxbasics.core.estimator import Estimator, Info, Status, Traits, checked_fit
from jaxbasics.core.settings import continuous, static
from jaxbasics.numerics.arrays import as_float, as_weight, cast, divide, matmul

BREAK = -1  # between sentences; no window reaches across it
# One step learns from this many consecutive words. They share one draw of noise words, which
# turns thousands of tiny dot products into one matrix product.
PASSAGE = 48
NOISE = 24  # the noise words of one step
NOISE_POWER = 0.75  # of a word's count, which gives its chance of being drawn as noise
DIVERGED = 2  # a fit has failed if its last loss is over this many times that of no training


class Embeddings(NamedTuple):
    vectors: Float[Array, "words dimensions"]  # of a word as the centre of a window
    context_vectors: Float[Array, "words dimensions"]  # of a word as a neighbour


class Text(NamedTuple):
    words: Int[Array, " tokens"]
    sentence: Int[Array, " tokens"]
    weight: Float[Array, " tokens"]


class Word2Vec(Estimator):
    """Minimise, over each word w and each neighbour c within `window` words of it,

        -log σ(u_c · v_w)  -  negative · E[log σ(-u_n · v_w)]

    where n is a word drawn by its count to the power 3/4. Nearer neighbours count for more. Each
    epoch thins out the words whose share of the text is above `subsample`; 0 keeps them all.

    `jb.fit(Word2Vec(), path)` reads the text, and keeps up to `max_words` words that occur at
    least `min_count` times. In the core, x is the words' numbers, below `max_words`, in one
    stream with -1 between sentences.

    Args:
        dimensions: The length of each word's vector.
        window: How many words on each side of a word count as its neighbours.
        negative: The weight of the noise words, as a number of them for each true pair.
        subsample: The share of the text above which a word is thinned out.
        learning_rate: The size of the first step. Later steps shrink linearly to zero.
        epochs: The number of passes over the text.
        min_count: Words that occur less often are left out.
        max_words: The largest size of the vocabulary.

    `jb.fit` returns a `WordVectors`, which has `words`, `vectors`, `nearest` and `analogy`.

    >>> import jaxbasics as jb
    >>> sentences = [["cats", "chase", "mice"], ["dogs", "chase", "cats"]]
    >>> jb.fit(jb.Word2Vec(dimensions=2, epochs=1, min_count=1), sentences).vectors.shape
    (4, 2)
    """

    task = "embedding"

    dimensions: int = static(100, at_least=1)
    window: int = static(5, at_least=1)
    negative: float = continuous(5.0, above=0)
    subsample: float = continuous(1e-3, at_least=0, at_most=1)
    learning_rate: float = continuous(0.05, above=0)
    epochs: int = static(5, at_least=1)
    min_count: int = static(5, at_least=1)
    max_words: int = static(1_000_000, at_least=2)

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(input_axes=(), fit_dtype=np.float32)

    def apply(self, params: Embeddings, x: Int[Array, " tokens"]) -> Float[Array, "tokens _"]:
        """Each word's vector. A number that is no word's gives NaN."""
        words = jnp.asarray(x).astype(jnp.int32)
        return jnp.asarray(params.vectors).at[words].get(mode="fill", wrap_negative_indices=False)

    def solve(
        self,
        x: Int[Array, " tokens"],
        y: Any = None,
        *,
        weight: Float[Array, " tokens"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Embeddings, Info]:
        words = jnp.asarray(x).astype(jnp.int32)
        if words.ndim != 1:
            raise ValueError(f"x has shape {words.shape}, but Word2Vec expects (tokens,).")
        weight = as_weight(weight, as_float(x))
        sentence = jnp.cumsum((words == BREAK) & (weight > 0), dtype=jnp.int32)
        words_in_use = jnp.where(weight == 0, BREAK, words)
        text = Text(words_in_use, sentence, jnp.where(words == BREAK, 0, weight))
        return cast(self, weight.dtype)._solve(text, jax.random.key(0) if key is None else key)

    @jax.jit
    def _solve(self, text: Text, key: PRNGKeyArray) -> tuple[Embeddings, Info]:
        start_key, key = jax.random.split(key)
        counts = jnp.zeros(self.max_words, text.weight.dtype).at[text.words].add(text.weight)
        # The chance that an occurrence of a word is kept, by the formula of the original program.
        rarity = divide(self.subsample * counts.sum(), counts)
        survival = jnp.where(self.subsample > 0, jnp.sqrt(rarity) + rarity, 1)
        noise_edges = jnp.cumsum(counts**NOISE_POWER)

        def run_epoch(params: Embeddings, epoch: Array) -> tuple[Embeddings, Array]:
            thin_key, noise_key = jax.random.split(jax.random.fold_in(key, epoch))
            kept, count = self._thinned(text, survival, thin_key)
            passages = -(-count // PASSAGE)  # rounded up
            draws = len(kept.words) // PASSAGE * NOISE
            uniforms = jax.random.uniform(noise_key, (draws,), jnp.float32)
            drawn = (1 - uniforms).astype(counts.dtype) * noise_edges[-1]
            noise = jnp.searchsorted(noise_edges, drawn).reshape(-1, NOISE)

            def step(index: Array, state: tuple[Embeddings, Array]) -> tuple[Embeddings, Array]:
                params, totals = state
                span = PASSAGE + 2 * self.window
                passage = jax.tree.map(
                    lambda column: jax.lax.dynamic_slice_in_dim(column, index * PASSAGE, span), kept
                )
                share = index.astype(counts.dtype) / passages.astype(counts.dtype)
                done = (epoch.astype(counts.dtype) + share) / self.epochs
                params, loss_and_pairs = self._learn(params, passage, noise[index], 1 - done)
                return params, totals + loss_and_pairs

            state = (params, jnp.zeros(2, counts.dtype))
            params, (loss, pairs) = jax.lax.fori_loop(jnp.int32(0), passages, step, state)
            return params, divide(loss, pairs)

        shape = (self.max_words, self.dimensions)
        vectors = jax.random.uniform(start_key, (shape[0] * shape[1],), jnp.float32, -1, 1)
        vectors = vectors.reshape(shape).astype(counts.dtype) / self.dimensions
        start = Embeddings(vectors, jnp.zeros_like(vectors))
        params, history = jax.lax.scan(run_epoch, start, jnp.arange(self.epochs, dtype=jnp.int32))
        untrained = (1 + self.negative) * jnp.log(2)  # the loss of a pair at the start
        sound = (history[-1] <= DIVERGED * untrained) & (text.words.max() < self.max_words)
        status = jnp.where(sound, Status.FINISHED, Status.NOT_FINITE)
        return checked_fit(params, Info(status, self.epochs, history))

    def _thinned(self, text: Text, survival: Array, key: PRNGKeyArray) -> tuple[Text, Array]:
        """The surviving words closed up, between margins of zero weight, and their number."""
        counted = text.weight > 0
        uniforms = jax.random.uniform(key, counted.shape, jnp.float32)[jnp.cumsum(counted) - 1]
        survives = counted & (uniforms.astype(survival.dtype) < survival[text.words])
        size = len(counted) + PASSAGE + 2 * self.window
        places = jnp.where(survives, self.window + jnp.cumsum(survives) - 1, size)
        kept = (jnp.zeros(size, part.dtype).at[places].set(part, mode="drop") for part in text)
        return Text(*kept), survives.sum(dtype=jnp.int32)

    def _learn(
        self, params: Embeddings, passage: Text, noise: Int[Array, " noise"], rate_share: Array
    ) -> tuple[Embeddings, Float[Array, "2"]]:
        """One step, and its total loss and weight of pairs.

        The gradient is taken of the rows in use, not of the tables, so a step's cost does not
        depend on the size of the vocabulary.
        """
        middle = slice(self.window, self.window + PASSAGE)
        centres = passage.words[middle]
        others = jnp.concatenate([passage.words, noise])

        # Each centre is paired with each of the others. A true pair's weight falls with its
        # distance, and the noise words share `negative` times the weight of the true pairs.
        places = np.arange(len(passage.words))
        gap = np.abs(places[middle, None] - places[None])
        nearness = np.where(gap == 0, 0, np.clip(self.window + 1 - gap, 0, None) / self.window)
        linked = passage.sentence[middle, None] == passage.sentence[None]
        linked &= passage.weight[None] > 0
        pairs = jnp.where(linked, passage.weight[middle, None], 0) * nearness.astype(
            rate_share.dtype
        )
        contrast = pairs.sum(1, keepdims=True) * self.negative / NOISE
        weight = jnp.c_[pairs, jnp.broadcast_to(contrast, (PASSAGE, NOISE))]
        is_neighbour = np.broadcast_to(np.arange(len(others)) < len(places), weight.shape)

        def loss(v: Array, u: Array) -> Array:
            each = losses.binary_cross_entropy(matmul(v, u.T).ravel(), is_neighbour.ravel())
            return (weight.ravel() * each).sum()

        v, u = params.vectors[centres], params.context_vectors[others]
        value, (v_gradient, u_gradient) = jax.value_and_grad(loss, (0, 1))(v, u)
        rate = self.learning_rate * rate_share
        params = Embeddings(
            _move(params.vectors, centres, -rate * v_gradient),
            _move(params.context_vectors, others, -rate * u_gradient),
        )
        return params, jnp.stack([value, pairs.sum()])

    def _advice(self, status: Status) -> str:
        return "Lower learning_rate."


def _move(table: Array, words: Int[Array, " rows"], steps: Float[Array, "rows _"]) -> Array:
    """Add the steps to these words' rows of the table. A word that recurs takes their mean.

    Each step was worked out without the others, so in a small vocabulary their sum would overshoot.
    """
    repeats = (words[:, None] == words[None]).sum(1, keepdims=True, dtype=steps.dtype)
    return table.at[words].add(steps / repeats)
