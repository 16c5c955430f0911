"""Each model of a contest, with the features that it reads from the table.

An *entrant* is a model that is ready to be swept. An encoding, such as a category's levels, is
learned from the training rows alone, and then applied to all the rows. The families that were asked
for by name, such as "lasso", share one encoding. An estimator of the user's making gets its own.
"""

import dataclasses
from typing import NamedTuple

from scipy import sparse

from jaxbasics.core.estimator import Estimator
from jaxbasics.data.dataset import Dataset, read_dataset, watched
from jaxbasics.data.offsets import check_takes_offsets
from jaxbasics.data.requests import reading_for, sparing_words
from jaxbasics.data.source import Features, Reading, Source
from jaxbasics.linear.shortcuts import takes_sparse
from jaxbasics.search.arguments.folds import with_sampling, without_test_rows
from jaxbasics.verbs.contest import variants
from jaxbasics.verbs.contest.families import Custom, Family
from jaxbasics.verbs.contest.huber_delta import with_huber_delta
from jaxbasics.verbs.contest.options import Options
from jaxbasics.verbs.contest.sample import Sample

# On a sparse table with more features than this, a loss with a kink is slow to sweep.
SLOW_FEATURES = 1000
SMOOTH_ALTERNATIVES = {"svm": "logistic", "quantile": "huber"}  # by the family with such a loss


class Entrant(NamedTuple):
    """A model, with the data to sweep it on."""

    family: Family | Custom
    dataset: Dataset  # the training rows
    features: Features  # all of the source's rows, encoded alike


def make_entrants(
    families: list[Family | Custom], sample: Sample, options: Options
) -> list[Entrant]:
    """The families in their order, and then the richer models that `auto` tries."""
    named = [family for family in families if isinstance(family, Family)]
    custom = [family for family in families if isinstance(family, Custom)]
    entrants = _named_entrants(named, sample, options) if named else []
    entrants += [_custom_entrant(each, sample, options) for each in custom]
    position = {family.name: index for index, family in enumerate(families)}
    last = len(position)
    return sorted(entrants, key=lambda entrant: position.get(entrant.family.name, last))


def _custom_entrant(custom: Custom, sample: Sample, options: Options) -> Entrant:
    """The table is read as the estimator's own steps ask."""
    reading = Reading()
    if isinstance(sample.source, Source):
        reading = reading_for(custom.model, sample.source.table)
    reading = reading._replace(text=reading.text + options.text)
    features = _encode(sample, reading, options.max_memory)
    model, dataset = _read_training_rows(custom.model, features, sample, options)
    return Entrant(dataclasses.replace(custom, model=model), dataset, features)


def _named_entrants(families: list[Family], sample: Sample, options: Options) -> list[Entrant]:
    """The families and `auto`'s variants. They share one copy of the training rows."""
    is_automatic = any(family.automatic for family in families)
    reading = Reading(
        text=options.text,
        all_dates=is_automatic,
        all_text=is_automatic,
        blanks=is_automatic,
        # A grid of solvers may hold gradient descent, which needs a dense matrix.
        sparse=all(takes_sparse(each.model) and "solver" not in each.grid for each in families),
    )
    for family in families:
        check_takes_offsets(family.model, sample.offsets)
    features, word_features = _encode_without_and_with_words(sample, reading, options.max_memory)
    is_sparse = sparse.issparse(features.x)
    if is_automatic and is_sparse and variants.has_room_for_pairs(sample.rows_of(features).x):
        features = Features(features.x.toarray(), features.schema)  # as `Pairs` needs
    _, dataset = _read_training_rows(families[0].model, features, sample, options)
    _note_slow_models(families, sample, dataset)

    families = [with_huber_delta(family, dataset) for family in families]
    # `Pairs` learns from the target, which leave-one-out cannot allow.
    tried = variants.with_variants(families, dataset, pairs=not options.leaves_one_out)
    entrants = [_entrant(family, dataset, features) for family in tried]
    if word_features is not None:
        word_families = variants.with_words(families, dataset)
        word_model = word_families[0].model
        _, word_dataset = _read_training_rows(word_model, word_features, sample, options)
        entrants += [_entrant(family, word_dataset, word_features) for family in word_families]
    return entrants


def _encode(sample: Sample, reading: Reading, max_memory: int | None) -> Features:
    """All the source's rows, under an encoding that is learned from the sample's rows."""
    source = sample.source
    if not isinstance(source, Source):  # an array or a sparse matrix needs no encoding
        return Features(source, schema=None)
    schema = source.schema(reading, sample.rows)
    if not reading.sparse:
        source.note_dense_size(schema, max_memory)  # before a large matrix is allocated
    return source.encode(schema, reading)


def _encode_without_and_with_words(
    sample: Sample, reading: Reading, max_memory: int | None
) -> tuple[Features, Features | None]:
    """The features for all the models, and a second set if `auto` finds columns of free text.

    Only the second set has those columns. Their thousands of words would leave no room for curves,
    and may be worth nothing. Columns that the user named as text are in both sets.
    """
    source = sample.source
    if not (isinstance(source, Source) and reading.all_text):
        return _encode(sample, reading, max_memory), None

    sparse_reading = reading._replace(sparse=True)
    schema = source.schema(sparse_reading, sample.rows)
    named = {source.table.find(name) for name in reading.text}
    free_text = [each for each in schema.columns if each.kind == "text" and each.name not in named]
    if not free_text and reading.sparse:  # this schema already serves
        return source.encode(schema, reading), None
    if not free_text or len(free_text) == len(schema.columns):  # there is nothing to set apart
        return _encode(sample, reading, max_memory), None
    without_words = _encode(sample, reading._replace(all_text=False), max_memory)
    return without_words, source.encode(schema, sparse_reading)


def _read_training_rows(
    model: Estimator, features: Features, sample: Sample, options: Options
) -> tuple[Estimator, Dataset]:
    """The model and the sample's rows, checked and prepared as `jb.sweep` would."""
    model, dataset = read_dataset(
        model,
        sample.rows_of(features),
        sample.y,
        weight=sample.weight,
        class_weight=options.class_weight,
        positive=options.positive,
        **sample.offsets,
    )
    dataset = without_test_rows(watched(dataset), options.folds)
    return model, with_sampling(model, dataset, options.errors, sample.groups)


def _entrant(family: Family, dataset: Dataset, features: Features) -> Entrant:
    """The family's scaler is told to skip any words, since it would blow up the rarest."""
    model = sparing_words(family.model, dataset.schema)
    return Entrant(dataclasses.replace(family, model=model), dataset, features)


def _note_slow_models(families: list[Family], sample: Sample, dataset: Dataset) -> None:
    """Add a note to the table for each loss with a kink, under which candidates share no work."""
    features = dataset.x.shape[1]
    if not (dataset.schema and dataset.schema.is_sparse and features > SLOW_FEATURES):
        return
    for family in families:
        if family.name in SMOOTH_ALTERNATIVES:
            sample.source.table.note(
                f"With {features:,} features, a sweep of {family.name} can take minutes. "
                f"One of {SMOOTH_ALTERNATIVES[family.name]} is far quicker."
            )
