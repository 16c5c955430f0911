"""Each model of a contest, with the features that it reads from the table.

A *contest* is the work of `jb.compare`, `jb.auto` or the command. A *family* is a model that was
asked for by name, such as "lasso". A *sample* is some rows of the table, with their targets.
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
from jaxbasics.verbs.contest.families import Custom, Family, in_units_of
from jaxbasics.verbs.contest.options import Options
from jaxbasics.verbs.contest.sample import Sample

SLOW_FEATURES = 1000
SMOOTH_STAND_INS = {"svm": "logistic", "quantile": "huber"}  # for the losses with a kink


class Entrant(NamedTuple):
    family: Family | Custom
    dataset: Dataset  # the training rows
    features: Features  # all of the source's rows, encoded alike


def enter(families: list[Family | Custom], sample: Sample, options: Options) -> list[Entrant]:
    """The families in their order, and then the richer models that `auto` tries."""
    named = [family for family in families if isinstance(family, Family)]
    found = _enter_named(named, sample, options) if named else []
    found += [_enter_custom(each, sample, options) for each in families if isinstance(each, Custom)]
    places = {family.name: place for place, family in enumerate(families)}
    return sorted(found, key=lambda entrant: places.get(entrant.family.name, len(places)))


def _encode_rows(sample: Sample, reading: Reading, max_memory: int | None) -> Features:
    """All rows, by what the sample's rows teach. The size of a large dense matrix is said first."""
    source = sample.source
    if not isinstance(source, Source):
        return Features(source, None)
    schema = source.schema(reading, sample.rows)
    if not reading.sparse:
        source.note_dense_size(schema, max_memory)
    return source.encode(schema, reading)


def _enter_custom(custom: Custom, sample: Sample, options: Options) -> Entrant:
    reading = Reading()
    if isinstance(sample.source, Source):
        reading = reading_for(custom.model, sample.source.table)
    reading = reading._replace(text=reading.text + options.text)
    features = _encode_rows(sample, reading, options.max_memory)
    model, dataset = _read(custom.model, features, sample, options)
    return Entrant(dataclasses.replace(custom, model=model), dataset, features)


def _enter_named(families: list[Family], sample: Sample, options: Options) -> list[Entrant]:
    """They share one encoding, and one copy of the training rows."""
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
    features, with_words = _with_and_without_words(sample, reading, options)
    if is_automatic and sparse.issparse(features.x) and variants.has_room(sample.own(features).x):
        features = Features(features.x.toarray(), features.schema)  # as `Pairs` needs
    _, dataset = _read(families[0].model, features, sample, options)
    _note_slow_models(families, sample, dataset)

    # `Pairs` learns from the target, which leave-one-out cannot allow.
    families = [in_units_of(family, dataset) for family in families]
    tried = variants.with_variants(families, dataset, pairs=not options.leaves_one_out)
    entrants = [_entrant(family, dataset, features) for family in tried]
    if with_words is not None:
        wordy = variants.with_words(families, dataset)
        _, word_dataset = _read(wordy[0].model, with_words, sample, options)
        entrants += [_entrant(family, word_dataset, with_words) for family in wordy]
    return entrants


def _with_and_without_words(
    sample: Sample, reading: Reading, options: Options
) -> tuple[Features, Features | None]:
    """The features for all models, and apart from them those with the free text that `auto` found.

    Its thousands of words would leave no room for curves, and may be worth nothing.
    """
    source = sample.source
    if not (isinstance(source, Source) and reading.all_text):
        return _encode_rows(sample, reading, options.max_memory), None
    wordy = reading._replace(sparse=True)
    schema = source.schema(wordy, sample.rows)
    named = set(map(source.table.find, reading.text))
    found = [c.name for c in schema.columns if c.kind == "text" and c.name not in named]
    if not found and reading.sparse:  # no further text, and this schema already serves
        return source.encode(schema, reading), None
    if len(found) in (0, len(schema.columns)):  # no further text, or nothing but text
        return _encode_rows(sample, reading, options.max_memory), None
    without = _encode_rows(sample, reading._replace(all_text=False), options.max_memory)
    return without, source.encode(schema, wordy)


def _read(
    model: Estimator, features: Features, sample: Sample, options: Options
) -> tuple[Estimator, Dataset]:
    model, dataset = read_dataset(
        model,
        sample.own(features),
        sample.y,
        weight=sample.weight,
        class_weight=options.class_weight,
        positive=options.positive,
        **sample.offsets,
    )
    dataset = without_test_rows(watched(dataset), options.folds)
    return model, with_sampling(model, dataset, options.errors, sample.groups)


def _entrant(family: Family, dataset: Dataset, features: Features) -> Entrant:
    model = sparing_words(family.model, dataset.schema)
    return Entrant(dataclasses.replace(family, model=model), dataset, features)


def _note_slow_models(families: list[Family], sample: Sample, dataset: Dataset) -> None:
    """Under a loss with a kink, the candidates share no work."""
    features, source = dataset.x.shape[1], sample.source
    if not (dataset.schema and dataset.schema.is_sparse and features > SLOW_FEATURES):
        return
    for family in families:
        if family.name in SMOOTH_STAND_INS:
            source.table.note(
                f"With {features:,} features, a sweep of {family.name} can take minutes. "
                f"One of {SMOOTH_STAND_INS[family.name]} is far quicker."
            )
