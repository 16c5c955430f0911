"""The verb `fit`."""

from typing import Any

import jax
import numpy as np

from jaxbasics.core.estimator import Estimator, checked_status
from jaxbasics.data.checks import check_model, check_seed, trouble, warn
from jaxbasics.data.corpus import read_corpus
from jaxbasics.data.dataset import ClassWeight, read_dataset, shared_index
from jaxbasics.data.sampling import ErrorKind, require_errors
from jaxbasics.models.networks.word2vec import Word2Vec
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.words import WordVectors
from jaxbasics.runtime.compiler import fetch
from jaxbasics.runtime.precision import precision_scope, resolve_dtype
from jaxbasics.search.arguments.folds import with_sampling
from jaxbasics.search.linear.work import LinearWork
from jaxbasics.search.single import fit_dataset
from jaxbasics.verbs.declared import overridden


def fit(
    model: Estimator,
    X: Any,
    y: Any = None,
    *,
    weight: Any = None,
    exposure: Any = None,
    offset: Any = None,
    class_weight: ClassWeight = None,
    positive: Any = None,
    errors: ErrorKind = None,
    groups: Any = None,
    seed: int = 0,
    dtype: Any = None,
    max_memory: int | None = None,
) -> Fitted:
    """Fit one model on all the rows.

    Args:
        model: an estimator such as `jb.LinearRegression()`, or a `jb.Pipeline`.
        X: the features, with a row for each example: an array, a sparse matrix, or a Polars or
            pandas frame. For `Word2Vec` it is the text.
        y: the targets, as numbers or class labels. Leave it out for a model that has none.
        weight: a weight for each row, which then counts as that many copies of itself.
        exposure: each row's exposure, such as years insured, for a model with a log link. It acts
            as the offset log(exposure), and y is the count or amount itself.
        offset: a number for each row that is added to a linear model's logits. Like `exposure`, it
            is an array or the name of a column of X, which is then not a feature. Predictions
            need both again for the new rows.
        class_weight: "balanced", or a dict from each label to its weight.
        positive: which of two classes counts as 1. By default it is the last in sorted order.
        errors: the kind of standard errors of a linear model: "classical", or "robust" for
            sandwich errors.
        groups: each row's group, which makes a linear model's standard errors cluster-robust.
            It does not change the coefficients.
        seed: the seed for whatever the model draws at random.
        dtype: float32 or float64. The default is float64 for most models.
        max_memory: a bound on a linear model's working memory, in bytes.

    Returns:
        A `Fitted`, which predicts, explains and saves. `Word2Vec` gives a `WordVectors`.

    >>> import jaxbasics as jb
    >>> jb.fit(jb.LinearRegression(), [[0], [1], [2]], [1, 3, 5]).predict([[10]]).round(6)
    array([21.])
    """
    if isinstance(model, Word2Vec):
        about_rows = y, weight, exposure, offset, class_weight, positive, errors, groups
        if any(given is not None for given in about_rows):
            raise ValueError("Word2Vec learns from the text alone: jb.fit(model, text).")
        return _fit_words(model, X, seed=seed, dtype=dtype)
    model, dataset = read_dataset(
        model,
        X,
        y,
        weight=weight,
        exposure=exposure,
        offset=offset,
        class_weight=class_weight,
        positive=positive,
    )
    if groups is not None:
        require_errors(model, "groups")
        shared_index(dataset.index, groups=groups)
    dataset = with_sampling(model, dataset, errors, groups)
    for message in overridden(model, dataset):
        warn(message)
    return Fitted(**vars(fit_dataset(model, LinearWork(dataset, seed, dtype, max_memory))))


def _fit_words(model: Word2Vec, text: Any, *, seed: int = 0, dtype: Any = None) -> WordVectors:
    check_model(model)
    dtype = resolve_dtype(dtype, model._traits.fit_dtype)
    checked_seed = check_seed(seed)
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
