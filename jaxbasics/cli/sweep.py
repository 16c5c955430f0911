"""The command `sweep`."""

import dataclasses
from pathlib import Path

import polars as pl

from jaxbasics.cli import auto, console, output, reading, scores
from jaxbasics.cli.contest import Contest, Entry, checkpoint
from jaxbasics.cli.families import read_families
from jaxbasics.cli.findings import Findings
from jaxbasics.cli.judging import check_range, choose_metrics
from jaxbasics.cli.options import Sweep
from jaxbasics.cli.problem import Problem, read_problem
from jaxbasics.data.checks import warn
from jaxbasics.data.tables.table import count
from jaxbasics.results.exposure import corrected_facts, quantity
from jaxbasics.results.overview import setting_columns

FILES = (output.MODEL, output.SCORES, output.REPORT)
FEW_TEST_ROWS = 20


def run(options: Sweep, warnings: list[str]) -> None:
    if options.resume and options.out is None:
        raise ValueError("--resume needs the --out folder of the sweep that was interrupted.")
    table = reading.open_table(options)
    problem = read_problem(table, options)
    families = read_families(options, problem.train.task, problem.reason, problem.schema)
    problem = problem.as_rates(families)
    if any(family.automatic for family in families):
        problem = auto.dense_if_small(problem)
    metrics = choose_metrics(options, families)
    check_range(table, problem, families, metrics)
    contest = Contest(options, families, metrics, problem.schema, problem.positive)
    folder = options.out
    checkpoints = [checkpoint(folder, f) for f in contest.entrants(problem.train)] if folder else []
    if folder:
        output.prepare_folder(folder, [*FILES, *(path.name for path in checkpoints)], options.file)
    if not options.resume:
        _remove(checkpoints)

    findings = _investigate(contest, problem, reading.how_read(options, table))
    if folder:
        _remove([folder / output.REPORT])  # an earlier one must not pass for this model's
        findings.fitted.save(folder / output.MODEL)
        output.write_csv(_score_table(findings.entries), folder / output.SCORES)
    if not options.json:
        console.show(findings.summary())  # now, since the report takes further fits
    if folder:
        _write_report(folder / output.REPORT, str(table.path), contest, findings, warnings)
        _remove(checkpoints)
        console.tell(f"Wrote {', '.join(FILES)} in {folder}")
    if options.json:
        console.show_json(findings.to_json() | {"warnings": warnings})


def _investigate(contest: Contest, problem: Problem, metadata: dict) -> Findings:
    options, train, test = contest.options, problem.train, problem.test
    entries = contest.run(train, options.out)
    for family, result in _of_interest(entries):
        for message in result.warnings:
            shared = all(message in entry.result.warnings for entry in entries)
            warn(message if shared else f"{family.name}: {message}")
    winner, fitted = entries[0].result, contest.fit(entries[0])
    if train.exposure is not None:
        facts = corrected_facts(fitted, train.weight, train.exposure)
        fitted = dataclasses.replace(fitted, facts=facts)

    baseline = contest.baseline(fitted, train, winner.folds)
    gain = winner.best_score - baseline[winner.metric].mean
    noise = winner.standard_error[winner.best_index]
    if (gain if contest.metrics[0].higher_is_better else -gain) <= noise:
        warn(f"The model's {winner.metric} is not clearly better than the baseline's.")
    unbounded = fitted.classes is None and not fitted.model._traits.log_link
    amounts = entries[0].family.automatic and unbounded and train.y.min() >= 0
    if amounts and (below := int((fitted.predict(train.x) < 0).sum())):
        warn(
            f"{problem.target!r} is never negative, but the model predicts it below zero for "
            f"{count(below, 'training row')}. --model poisson cannot, but may score worse."
        )
    if 0 < len(test.y) < FEW_TEST_ROWS:
        warn(f"A test score on {count(len(test.y), 'row')} is largely luck. Trust it little.")

    guess = scores.best_guess(fitted, scores.targets_of(fitted, train.y), train.weight)
    metadata |= {"target": problem.target, "metrics": list(baseline), "baseline": guess.tolist()}
    metadata |= {"weight": options.weight} if options.weight else {}
    tested = len(test.y) > 0
    return Findings(
        options=options,
        problem=problem,
        entries=entries,
        fitted=dataclasses.replace(fitted, metadata=metadata),
        baseline=baseline,
        nested=contest.nested(train) if options.nested else {},
        test=contest.score(fitted, test) if tested else {},
        test_baseline=scores.score(
            contest.metrics, guess, scores.targets_of(fitted, test.y), test.weight
        )
        if tested
        else {},
    )


def _write_report(
    path: Path, source: str, contest: Contest, findings: Findings, warnings: list[str]
) -> None:
    from jaxbasics.report import explanation, page, supervised  # matplotlib is slow to import

    fitted, problem, winner = findings.fitted, findings.problem, findings.entries[0].result
    target, test = quantity(problem.target, problem.schema), problem.test
    if findings.test:
        outputs = scores.outputs_of(fitted, problem.test.x)
        held_out = supervised.HeldOut("the test rows", problem.test.y, outputs)
    else:
        folded = winner.out_of_fold()
        held_out = supervised.HeldOut("the out-of-fold predictions", folded.actual, folded.logits)
    pictures = [
        *supervised.prediction_pictures(fitted, held_out, target),
        *supervised.sweep_pictures({f.name: r for f, r in _of_interest(findings.entries)}),
        *supervised.learning_picture(lambda: contest.learning_curve(fitted, problem.train)),
        *supervised.path_picture(winner),
    ]
    listings = list(supervised.coefficients(fitted, target))
    opening = explanation.explain(fitted, winner, test.x, test.y, test.weight, target)
    page.write_page(path, source, findings.summary(), warnings, pictures, listings, opening)


def _of_interest(entries: list[Entry]) -> list[Entry]:
    """The winner, and the families that were asked for by name."""
    return [entries[0], *(entry for entry in entries[1:] if not entry.family.automatic)]


def _score_table(entries: list[Entry]) -> pl.DataFrame:
    """Every family's candidates, with the settings before the scores."""
    parts = []
    for family, result in entries:
        fixed = setting_columns(family.model, [family.fixed])
        constants = {key: pl.lit(value) for key, (value,) in fixed.items()}
        parts.append(result.table().with_columns(model=pl.lit(family.name), **constants))
    settings = dict.fromkeys(key for entry in entries for key in entry.best)
    table = pl.concat(parts, how="diagonal_relaxed")
    return table.select("model", *settings, pl.exclude("model", *settings))


def _remove(paths: list[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
