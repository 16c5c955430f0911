"""What a sweep or a comparison found, in words and small tables."""

import numpy as np

from jaxbasics.core.crossval import Folds
from jaxbasics.data.tables import Schema
from jaxbasics.data.tables.table import count, listing
from jaxbasics.report.setup import Setup
from jaxbasics.report.summary import Rows, Summary, estimate, number, settings
from jaxbasics.results.sweeps.baseline import guess_in_words
from jaxbasics.results.sweeps.comparison import Comparison
from jaxbasics.search.arguments.folds import DEFAULT_FOLDS


def summary(comparison: Comparison, setup: Setup) -> Summary:
    tables = {"Scores": _score_rows(comparison)}
    if len(comparison._entries) > 1:
        tables["Models"] = _model_rows(comparison)
    facts = _winner_facts(comparison) | _data_facts(comparison, setup)
    facts |= _search_facts(comparison, setup) | _test_facts(comparison, setup)
    if setup.next_step:
        facts["Next"] = setup.next_step
    return Summary(f"Best for {setup.target}: {_winner(comparison)}", tables, facts)


def unsupervised_summary(comparison: Comparison) -> Summary:
    winner = comparison._entries[0]
    data = winner.result._search.dataset
    rows = [[name, estimate(*each)] for name, each in winner.estimates.items()]
    tried = count(len(winner.result.candidates), "candidate")
    facts = {"Task": comparison.fitted.model.task} | _table_facts(comparison, len(data.weight))
    facts["Search"] = f"{tried}, judged by {comparison.metric}"
    return Summary(f"Best: {_winner(comparison)}", {"Scores": [["metric", "score"], *rows]}, facts)


def table_facts(rows: int, schema: Schema) -> dict[str, str]:
    features, columns = len(schema.feature_names), len(schema.columns)
    data = f"{count(rows, 'row')}; {count(features, 'feature')} from {count(columns, 'column')}"
    aside = ", ".join(f"{name} ({reason})" for name, reason in schema.dropped.items())
    return {"Data": data} | ({"Set aside": aside} if aside else {})


def weight_facts(target: str, weight: str | None, offsets: dict[str, str]) -> dict[str, str]:
    """`offsets` has the names of the exposure and of the offset, if there are any."""
    facts = {"Weights": f"each row counts {weight} times"} if weight else {}
    if exposure := offsets.get("exposure"):
        facts["Exposure"] = f"the model predicts {target} as a rate times {exposure}"
    if offset := offsets.get("offset"):
        facts["Offset"] = f"{offset} is added to each row's logits"
    return facts


def _winner(comparison: Comparison) -> str:
    return ", ".join(filter(None, [comparison.winner, settings(comparison.best)]))


def _score_rows(comparison: Comparison) -> Rows:
    estimates, test = comparison._entries[0].estimates, comparison._test
    columns = {
        "metric": list(estimates),
        "cross-validated ± s.e.": [estimate(*each) for each in estimates.values()],
        "nested ± s.e.": [estimate(*each) for each in comparison._nested.values()],
        "baseline": [number(each.mean) for each in comparison._winning._baselines.values()],
        "test": [] if test is None else [number(each) for each in test.scores.values()],
    }
    shown = ([title, *cells] for title, cells in columns.items() if cells)
    return [list(row) for row in zip(*shown, strict=True)]


def _model_rows(comparison: Comparison) -> Rows:
    winner, metric = comparison._entries[0], comparison.metric
    rows = [["model", "best setting", f"cross-validated {metric}", "difference"]]
    for entry in comparison._entries:
        difference = "" if entry is winner else estimate(*entry.difference(winner))
        own = estimate(*entry.estimates[metric])
        rows.append([entry.name, settings(entry.best), own, difference])
    return rows


def _winner_facts(comparison: Comparison) -> dict[str, str]:
    winner, *others = comparison._entries
    if (words := winner.description) is None:
        return {}
    sign = 1 if winner.result._metrics[0].higher_is_better else -1
    beaten = others and sign * (others[0].result.best_score - winner.result.best_score) > 0
    if beaten and comparison.fitted.model._traits.log_link:
        words += f"; {others[0].name} is a little closer, but predicts below zero"
    if not isinstance(winner.result.folds, Folds):
        words += "; curves and pairs are learned from the target, so leave-one-out cannot try them"
    elif not any(entry.name.endswith("+pairs") for entry in comparison._entries):
        words += "; this table is too large for curves and pairs"
    return {"Winner": words}


def _data_facts(comparison: Comparison, setup: Setup) -> dict[str, str]:
    fitted = comparison.fitted
    task: str = fitted.model.task
    if setup.reason:
        task += f" ({setup.reason})"
    if fitted.classes is not None:
        classes = fitted.classes.tolist()
        task += f": {listing(classes, 10)}"
        if len(classes) == 2:
            task += f"; the positive class is {classes[1]!r}"
    facts = {"Task": task} | _table_facts(comparison, sum(_sizes(comparison)))

    columns = {} if fitted.schema is None else fitted.schema.offset_columns
    names = {kind: columns.get(kind, f"the {kind}") for kind in fitted.offset_kinds}
    facts |= weight_facts(setup.target, setup.weight_name, names)
    if setup.without_target:
        facts["Left out"] = f"{count(setup.without_target, 'row')} without a target"
    return facts


def _table_facts(comparison: Comparison, rows: int) -> dict[str, str]:
    if (schema := comparison.fitted.schema) is not None:
        return table_facts(rows, schema)
    features = int(np.prod(comparison.fitted.input_shape))
    return {"Data": f"{count(rows, 'row')}; {count(features, 'feature')}"}


def _search_facts(comparison: Comparison, setup: Setup) -> dict[str, str]:
    winner, fitted = comparison._winning, comparison.fitted
    data = winner._search.dataset
    tried = count(sum(len(entry.result.candidates) for entry in comparison._entries), "candidate")
    rule = "the best" if setup.select == "best" else "the simplest near the best"
    guess = guess_in_words(fitted.model, data)
    if isinstance(winner.folds, Folds):
        how = f"on {count(winner.scores.shape[1], 'fold')}, {_division(comparison, setup)}"
        baseline = f"{'' if data.offset_kinds else 'always '}predicts {guess}, on the same folds"
    else:
        how = "by leave-one-out, from one fit of each"
        baseline = f"predicts {guess} among the other rows"

    search = f"{tried} {how}; {rule} {winner.metric} wins"
    if data.class_weight is not None:
        weighting = "alike" if data.class_weight == "balanced" else "as given"
        search += f"; classes weighted {weighting}"
    facts = {"Search": search, "Baseline": baseline}
    if comparison._nested and not isinstance(winner.folds, Folds):
        facts["Nested"] = f"the whole search, repeated inside each of {DEFAULT_FOLDS} folds"
    if setup.threshold is not None:
        threshold = number(fitted.threshold)
        if isinstance(setup.threshold, str):
            threshold += f", tuned for {setup.threshold} on out-of-fold predictions"
        facts["Threshold"] = f"{threshold}; the cross-validated scores are at 0.5"
    return facts


def _test_facts(comparison: Comparison, setup: Setup) -> dict[str, str]:
    train, test = _sizes(comparison)
    if not test:
        return {"Model": f"fitted on all {train:,} rows; none is left to test it"}
    if setup.time_name is not None:
        chosen = "the latest"
    elif setup.group_name is not None:
        chosen = "whole groups"
    else:
        chosen = _shuffling(comparison)
    return {
        "Test": f"{count(test, 'row')} ({chosen}), held back and scored once",
        "Model": f"fitted on the {train:,} training rows, without the test rows",
    }


def _division(comparison: Comparison, setup: Setup) -> str:
    if setup.time_name is not None:
        return f"in order of {setup.time_name}"
    if setup.group_name is not None:
        return f"that keep each {setup.group_name} together"
    return "as given" if setup.has_own_folds else _shuffling(comparison)


def _shuffling(comparison: Comparison) -> str:
    return "shuffled" if comparison.fitted.classes is None else "stratified by class"


def _sizes(comparison: Comparison) -> tuple[int, int]:
    """The numbers of training rows and of test rows."""
    train = len(comparison._winning._search.dataset.weight)
    return train, 0 if comparison._test is None else len(comparison._test.rows.y)
