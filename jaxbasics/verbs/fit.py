"""The verb `fit`."""

from typing import Any

import jax
import numpy as np

from jaxbasics.core.estimator import Estimator, checked_status
from jaxbasics.data.checks import check_model, check_seed, trouble, warn
from jaxbasics.data.corpus import read_corpus
from jaxbasics.data.dataset import ClassWeight, read_dataset
from jaxbasics.models.networks.word2vec import Word2Vec
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.words import WordVectors
from jaxbasics.runtime.compiler import fetch
from jaxbasics.runtime.precision import precision_scope, resolve_dtype
from jaxbasics.search.linear import LinearWork
from jaxbasics.search.single import fit_dataset
from jaxbasics.verbs.declared import overridden


def fit(
    model: Estimator,
    X: Any,
    y: Any = None,
    *,
    weight: Any = None,
    class_weight: ClassWeight = None,
    positive: Any = None,
    seed: int = 0,
    dtype: Any = None,
    max_memory: int | None = None,
) -> Fitted:
    """Fit one model to arrays or a frame, in float64 unless `dtype` says otherwise.

    A row's `weight` acts as that many copies of it. `class_weight` is "balanced" or a dict by
    label. `positive` names the class, of two, that counts as 1; by default the last when sorted.
    `max_memory` bounds a linear model's working memory, in bytes.

    >>> import jaxbasics as jb
    >>> jb.fit(jb.LinearRegression(), [[0], [1], [2]], [1, 3, 5]).predict([[10]]).round(6)
    array([21.])
    """
    if isinstance(model, Word2Vec):
        if any(given is not None for given in (y, weight, class_weight, positive)):
            raise ValueError("Word2Vec learns from the text alone: jb.fit(model, text).")
        return _fit_words(model, X, seed=seed, dtype=dtype)
    model, dataset = read_dataset(
        model, X, y, weight=weight, class_weight=class_weight, positive=positive
    )
    for message in overridden(model, dataset):
        warn(message)
    return Fitted(**vars(fit_dataset(model, LinearWork(dataset, seed, dtype, max_memory))))


def _fit_words(model: Word2Vec, text: Any, *, seed: int = 0, dtype: Any = None) -> WordVectors:
    check_model(model)
    dtype, checked_seed = resolve_dtype(dtype, model._traits.fit_dtype), check_seed(seed)
    vocabulary, counts, stream = read_corpus(text, model.min_count, model.max_words)
    model = model.replace(max_words=len(vocabulary))
    with precision_scope(dtype):
        params, info = fetch(model.solve(jax.device_put(stream), key=jax.random.key(checked_seed)))
        info = info._replace(status=np.asarray(checked_status(params, info)))
    for message in trouble(model, info.status):
        warn(message)
    return WordVectors(
        model=model,
        params=params,
        info=info,
        facts={"counts": counts},
        input_shape=(),
        dtype=dtype,
        classes=vocabulary,
    )
