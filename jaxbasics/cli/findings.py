"""What a sweep found: as JSON for programs, and in words for people."""

import dataclasses
from typing import Any

from jaxbasics.cli import auto
from jaxbasics.cli.contest import Entry, Estimate
from jaxbasics.cli.options import Sweep
from jaxbasics.cli.problem import Problem
from jaxbasics.cli.scores import Scores
from jaxbasics.cli.weights import weight_facts
from jaxbasics.data.tables import Schema
from jaxbasics.data.tables.table import count, listing
from jaxbasics.report.summary import Rows, Summary, estimate, number, settings
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.outputs import quantile_of
from jaxbasics.search.folds import DEFAULT_FOLDS


@dataclasses.dataclass(frozen=True)
class Findings:
    options: Sweep
    problem: Problem
    entries: list[Entry]  # the winner first
    fitted: Fitted
    baseline: dict[str, Estimate]
    nested: dict[str, Estimate]  # these three are empty if they were not asked for
    test: Scores
    test_baseline: Scores

    def to_json(self) -> dict[str, Any]:
        problem, winner = self.problem, self.entries[0]
        metric, classes = winner.result.metric, self.fitted.classes
        return {
            "rows": len(problem.train.y) + len(problem.test.y),
            "features": len(problem.schema.feature_names),
            "task": problem.train.task,
            "metric": metric,
            **_entry_json(winner),
            "baseline": self.baseline[metric].mean,
            "test_score": self.test.get(metric),
            "nested_score": self.nested[metric].mean if self.nested else None,
            "scores": {name: self._metric_json(name) for name in self.baseline},
            "models": [_entry_json(entry) for entry in self.entries],
            "target": problem.target,
            "classes": classes,
            "threshold": self.fitted.threshold if self._two_classes else None,
            "train_rows": len(problem.train.y),
            "test_rows": len(problem.test.y),
            "rows_without_target": problem.without_target,
            "fitted_on": "training rows" if self.test else "all rows",
            "dropped_columns": problem.schema.dropped,
        }

    def summary(self) -> Summary:
        winner = self.entries[0]
        tables = {"Scores": self._score_rows()}
        if len(self.entries) > 1:
            tables["Models"] = [
                ["model", "best setting", f"cross-validated {winner.result.metric}"]
            ]
            tables["Models"] += [
                [e.family.name, settings(e.best), estimate(*e.estimates[e.result.metric])]
                for e in self.entries
            ]
        headline = f"Best for {self.problem.target}: {winner.family.name}, {settings(winner.best)}"
        facts = self._winner_facts() | self._data_facts() | self._method_facts()
        if not self.options.model and self.options.degree is None:
            link = "" if self.fitted.classes is not None else ", a log link"
            products = "" if self.options.leaves_one_out else " and products of columns"
            facts["Next"] = f"--model auto also tries curves{link}{products}"
        return Summary(headline, tables, facts)

    def _winner_facts(self) -> dict[str, str]:
        winner, *others = self.entries
        if not winner.family.automatic:
            return {}
        words = auto.in_words(winner.family)
        sign = 1 if winner.result._metrics[0].higher_is_better else -1
        beaten = others and sign * (others[0].result.best_score - winner.result.best_score) > 0
        if beaten and winner.family.model._traits.log_link:
            words += f"; {others[0].family.name} is a little closer, but predicts below zero"
        if self.options.leaves_one_out:
            words += "; products are chosen by the target, so --folds loo does not try them"
        elif not any("+" in entry.family.name for entry in self.entries):
            words += "; this table is too large, or too simple, for curves and products"
        return {"Winner": words}

    def _metric_json(self, name: str) -> dict[str, float | None]:
        cv, nested = self.entries[0].estimates[name], self.nested.get(name)
        return {
            "cv_score": cv.mean,
            "cv_standard_error": cv.standard_error,
            "baseline": self.baseline[name].mean,
            "nested_score": nested.mean if nested else None,
            "nested_standard_error": nested.standard_error if nested else None,
            "test_score": self.test.get(name),
            "test_baseline": self.test_baseline.get(name),
        }

    def _score_rows(self) -> Rows:
        columns = {
            "metric": list(self.baseline),
            "cross-validated ± s.e.": [estimate(*e) for e in self.entries[0].estimates.values()],
            "nested ± s.e.": [estimate(*each) for each in self.nested.values()],
            "baseline": [number(each.mean) for each in self.baseline.values()],
            "test": [number(each) for each in self.test.values()],
        }
        shown = ([title, *cells] for title, cells in columns.items() if cells)
        return [list(row) for row in zip(*shown, strict=True)]

    def _data_facts(self) -> dict[str, str]:
        problem, classes = self.problem, self.fitted.classes
        task = f"{problem.train.task} ({problem.reason})"
        if classes is not None:
            task += f": {listing(classes.tolist(), 10)}"
            task += f"; the positive class is {classes.tolist()[1]!r}" * self._two_classes
        facts = {"Task": task}
        facts |= table_facts(len(problem.train.y) + len(problem.test.y), problem.schema)
        facts |= weight_facts(problem.target, self.options.weight, problem.schema.exposure)
        if problem.without_target:
            facts["Left out"] = f"{count(problem.without_target, 'row')} without a target"
        return facts

    def _method_facts(self) -> dict[str, str]:
        options, (train, test) = self.options, (self.problem.train, self.problem.test)
        if options.time is not None:
            folds, chosen = f"in order of {options.time}", "the latest"
        elif options.group is not None:
            folds, chosen = f"that keep each {options.group} together", "whole groups"
        else:
            folds = chosen = (
                "stratified by class" if self.fitted.classes is not None else "shuffled"
            )
        tried = count(sum(len(entry.result.candidates) for entry in self.entries), "candidate")
        rule = "the best" if options.select == "best" else "the simplest near the best"
        guess = "the mean" if self.fitted.classes is None else "the shares of the classes"
        if (share := quantile_of(self.fitted.model)) is not None:
            guess = f"the {share:g} quantile"
        how = f"on {options.folds} folds, {folds}"
        if options.leaves_one_out:
            how = "by leave-one-out, from one fit of each"
        facts = {
            "Search": f"{tried} {how}; "
            f"{rule} {self.entries[0].result.metric} wins"
            + "; classes weighted alike"
            * options.balanced,
            "Baseline": f"always predicts {guess}, on the same folds",
        }
        if options.leaves_one_out:
            facts["Baseline"] = f"predicts {guess} among the other rows"
        if options.leaves_one_out and self.nested:
            facts["Nested"] = f"the whole search, repeated inside each of {DEFAULT_FOLDS} folds"
        if options.threshold is not None:
            tuned = f", tuned for {options.threshold} on out-of-fold predictions"
            facts["Threshold"] = (
                f"{number(self.fitted.threshold)}{tuned * options.threshold[:1].isalpha()}; "
                "the cross-validated scores are at 0.5"
            )
        if not self.test:
            return facts | {
                "Model": f"fitted on all {len(train.y):,} rows; none is left to test it"
            }
        return facts | {
            "Test": f"{count(len(test.y), 'row')} ({chosen}), held back and scored once",
            "Model": f"fitted on the {len(train.y):,} training rows, without the test rows",
        }

    @property
    def _two_classes(self) -> bool:
        return self.fitted.classes is not None and len(self.fitted.classes) == 2


def table_facts(rows: int, schema: Schema) -> dict[str, str]:
    features, columns = len(schema.feature_names), len(schema.columns)
    data = f"{count(rows, 'row')}; {count(features, 'feature')} from {count(columns, 'column')}"
    aside = ", ".join(f"{name} ({reason})" for name, reason in schema.dropped.items())
    return {"Data": data} | ({"Set aside": aside} if aside else {})


def _entry_json(entry: Entry) -> dict[str, Any]:
    cv = entry.estimates[entry.result.metric]
    return {
        "model": entry.family.name,
        "description": auto.in_words(entry.family) if entry.family.automatic else None,
        "best": entry.best,
        "cv_score": cv.mean,
        "cv_standard_error": cv.standard_error,
    }
