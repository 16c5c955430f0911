"""The command `sweep`."""

import dataclasses
import importlib
import threading
from pathlib import Path
from typing import Any

from jaxbasics.cli import answer, console, output, reading
from jaxbasics.cli.families import read_families
from jaxbasics.cli.options import Sweep, split_commas
from jaxbasics.cli.problem import Problem, check_range, read_problem
from jaxbasics.cli.values import parse_size
from jaxbasics.cli.wording import FLAGS
from jaxbasics.data.checks import warn
from jaxbasics.data.tables.infer import offer_words
from jaxbasics.report.errors import Errors, errors_of
from jaxbasics.report.findings import summary
from jaxbasics.report.setup import Setup
from jaxbasics.results.sweeps.baseline import guess_from
from jaxbasics.results.sweeps.comparison import Comparison
from jaxbasics.verbs.contest.contest import Contest
from jaxbasics.verbs.contest.entrants import Entrant
from jaxbasics.verbs.contest.judging import choose_metrics
from jaxbasics.verbs.contest.options import Options

FILES = (output.MODEL, output.SCORES, output.REPORT)


def run(options: Sweep, warnings: list[str]) -> None:
    if options.resume and options.out is None:
        raise ValueError("--resume needs the --out folder of the sweep that was interrupted.")
    folder = options.out
    table = reading.open_table(options)
    problem = read_problem(table, options)
    contest = read_contest(problem, options)
    entrants = contest.entrants(problem.train)
    paths = (contest.options.checkpoint(entrant.family.name) for entrant in entrants)
    checkpoints = [path for path in paths if path]
    if folder:
        output.prepare_folder(folder, [*FILES, *(path.name for path in checkpoints)], options.file)
    if not options.resume:
        _remove(checkpoints)

    if folder:  # the report's slowest import can go on while XLA compiles
        threading.Thread(target=importlib.import_module, args=["matplotlib.figure"]).start()
    setup = _setup(problem, options, contest)
    result = contest.run(entrants, problem.train, problem.test, setup, _notes(problem, entrants))
    errors = _errors(result) if options.errors else None
    if folder:
        _remove([folder / output.REPORT])  # an earlier one must not pass for this model's
        metadata = reading.how_read(options, table) | _for_evaluate(result, problem, options)
        saved = result.with_intervals() if problem.train.task == "regression" else result.fitted
        dataclasses.replace(saved, metadata=metadata).save(folder / output.MODEL)
        output.write_csv(answer.score_table(result), folder / output.SCORES)
    if not options.json:
        console.show(summary(result, setup))  # now, since the report takes further fits
        if errors:
            print()
            console.show(errors.shown())
    if folder:
        dataclasses.replace(result, warnings=warnings).report(folder / output.REPORT)
        _remove(checkpoints)
        console.tell(f"Wrote {', '.join(FILES)} in {folder}")
    if options.json:
        found = answer.as_json(result, problem)
        console.show_json(found | {"errors": errors and errors._asdict(), "warnings": warnings})


def read_contest(problem: Problem, options: Sweep) -> Contest:
    """The flags, as the arguments that `jb.compare` would make of its own."""
    families = read_families(options, problem.train.task, problem.reason)
    models = [family.model for family in families]
    metrics = choose_metrics(split_commas(options.metric), models, balanced=options.balanced)
    check_range(problem, families, metrics)
    settings = Options(
        folds=options.folds,
        select=options.select,
        class_weight="balanced" if options.balanced else None,
        positive=problem.positive,
        errors=options.errors,
        threshold=_threshold(options.threshold),
        text=tuple(reading.columns(problem.table, options.text)),
        nested=options.nested,
        seed=options.seed,
        max_memory=parse_size(options.max_memory),
        checkpoints=options.out,
        wording=FLAGS,
    )
    return Contest([*families], metrics, settings)


def _threshold(text: str | None) -> float | str | None:
    """A number, or else the name of the metric to tune the threshold for."""
    try:
        return float(text or "")
    except ValueError:
        return text


def _setup(problem: Problem, options: Sweep, contest: Contest) -> Setup:
    next_step = ""
    if not options.model and options.degree is None and not options.leaves_one_out:
        link = ", a log link" if problem.train.task == "regression" else ""
        next_step = f"--model auto also tries curves{link} and pairs of columns"
    return Setup(
        target=problem.target,
        source=str(problem.table.path),
        reason=problem.reason,
        select=options.select,
        threshold=contest.options.threshold,
        group_name=options.group,
        time_name=options.time,
        weight_name=options.weight,
        groups=problem.train.groups,
        times=problem.train.times,
        without_target=problem.without_target,
        next_step=next_step,
        wording=FLAGS,
    )


def _notes(problem: Problem, entrants: list[Entrant]) -> list[str]:
    """What reading the table brought up. The last entrant is the one that reads the most of it."""
    schema = entrants[-1].features.schema
    offer = offer_words(problem.table, schema.dropped if schema else {})
    return [*problem.table.notes, offer] if offer else [*problem.table.notes]


def _errors(result: Comparison) -> Errors | None:
    """The winner's standard errors, or a warning that says why it has none."""
    if errors := errors_of(result.fitted, FLAGS):
        return errors
    reason = result.fitted.summary().reason or "There are too many coefficients to show errors."
    if "l2=0" in reason:
        reason += " The flag for that is --grid l2=0."
    warn(reason)
    return None


def _for_evaluate(result: Comparison, problem: Problem, options: Sweep) -> dict[str, Any]:
    """What the model file keeps, so that a later table is scored alike."""
    winner = result._winning
    guess = guess_from(result.fitted.model, winner._search.dataset)
    kept = {
        "target": problem.target,
        "metrics": list(winner.all_scores),
        "baseline": guess.tolist(),
    }
    return kept | ({"weight": options.weight} if options.weight else {})


def _remove(paths: list[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
