"""Each command's arguments. Typer reads the fields, and the docstrings are the help."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from jaxbasics.examples import EXAMPLES


def _flag(metavar: str, help: str, **limits: Any) -> Any:
    return Option(metavar=metavar, help=help, **limits)


def _switch(name: str, help: str) -> Any:
    return Option(name, help=help, show_default=False)


def _read_folds(text: Any) -> int | str:
    if text == "loo":
        return text
    try:
        count = int(text)
    except ValueError:
        raise BadParameter(f"{text!r} is neither a whole number nor loo.") from None
    if count < 2:
        raise BadParameter(f"{count} is too few. Give 2 or more.")
    return count


Text = str | None
Texts = list[str] | None  # the flag may repeat
Json = Annotated[bool, _switch("--json", "Print one JSON object instead.")]
Keep = Annotated[Texts, _flag("A,B", "Columns to copy into the output, such as an id.")]


def split_commas(values: Texts, whole: Iterable[str] = ()) -> list[str]:
    """The items of a repeated flag. A value that is in `whole` keeps its commas."""
    names = set(whole)
    parts = []
    for value in values or ():
        parts += [value] if value in names else value.split(",")
    return list(dict.fromkeys(part.strip() for part in parts if part.strip()))


@dataclass(frozen=True, kw_only=True)
class Reading:
    encoding: Annotated[Text, _flag("NAME", "The file's encoding, if not UTF-8.")] = None
    header: Annotated[
        bool | None,
        _switch("--header/--no-header", "Without one, the columns are column_1, column_2, ..."),
    ] = None
    skip: Annotated[int | None, _flag("N", "Lines above the table.", min=0)] = None
    missing: Annotated[Texts, _flag("TEXT", "One more marker of a missing value.")] = None


@dataclass(frozen=True, kw_only=True)
class Learning(Reading):
    file: Annotated[Path | None, Argument(metavar="FILE", help="CSV, TSV, Parquet or xlsx.")] = None
    example: Annotated[Text, _flag("NAME", f"In place of FILE: {', '.join(EXAMPLES)}.")] = None
    drop: Annotated[Texts, _flag("A,B", "Columns to leave out.")] = None
    categorical: Annotated[Texts, _flag("A,B", "Columns to read as categories.")] = None
    seed: Annotated[int, _flag("N", "Fixes every random choice.", min=0, max=2**32 - 1)] = 0
    max_memory: Annotated[Text, _flag("SIZE", "Bound the working memory, as in 2GB.")] = None
    out: Annotated[Path | None, _flag("DIR", "Write the model, scores and report here.")] = None
    json: Json = False


@dataclass(frozen=True, kw_only=True)
class Sweep(Learning):
    """Tune a model by cross-validation, and test it."""

    target: Annotated[Text, _flag("COLUMN", "The column to predict.")] = None
    text: Annotated[Texts, _flag("A,B", "Columns of free text, to learn from its words.")] = None
    task: Annotated[Text, _flag("TASK", "regression or classification; else inferred.")] = None
    model: Annotated[
        Texts,
        _flag(
            "A,B",
            "auto tries curves, products and a log link. Or families to compare: linear or "
            "logistic (the default), lasso, svm, knn, mlp, poisson, gamma, tweedie, huber, "
            "quantile.",
        ),
    ] = None
    grid: Annotated[
        Texts,
        _flag("KEY=VALUES", "As in l2=1e-2:1e4:100, k=1:50, k=1,5,9 or loss=focal. May repeat."),
    ] = None
    degree: Annotated[Text, _flag("N", "Add polynomial terms. 1:3 sweeps the degree.")] = None
    metric: Annotated[Texts, _flag("A,B", "Metrics to report. The first chooses.")] = None
    select: Annotated[
        str, _flag("RULE", "best, or one_se for the simplest within one standard error of it.")
    ] = "best"
    folds: Annotated[
        Any,  # a count or "loo"; Typer takes no unions
        _flag(
            "N|loo",
            "Cross-validation folds, or loo for a linear model's leave-one-out from one fit.",
            parser=_read_folds,
        ),
    ] = 5
    test_size: Annotated[float, _flag("SHARE", "Rows held back; 0 for none.")] = 0.2
    group: Annotated[Text, _flag("COLUMN", "Keep rows that share its value together.")] = None
    time: Annotated[Text, _flag("COLUMN", "Train on earlier rows and score later ones.")] = None
    weight: Annotated[Text, _flag("COLUMN", "How many times each row counts.")] = None
    exposure: Annotated[
        Text, _flag("COLUMN", "Model the target as a rate of this, such as years insured.")
    ] = None
    offset: Annotated[Text, _flag("COLUMN", "Add this to a linear model's logits.")] = None
    nested: Annotated[bool, _switch("--nested", "Also cross-validate the whole search.")] = False
    positive: Annotated[Text, _flag("LABEL", "Of two classes, the one to detect.")] = None
    balanced: Annotated[bool, _switch("--balanced", "Train with classes weighted alike.")] = False
    threshold: Annotated[
        Text, _flag("METRIC|P", "Tune the decision threshold by a metric such as f1, or fix it.")
    ] = None
    errors: Annotated[
        Literal["classical", "robust"] | None,
        _flag("KIND", "Show an unpenalised linear model's intervals: classical or robust."),
    ] = None
    resume: Annotated[bool, _switch("--resume", "Go on from the checkpoint in --out.")] = False

    @property
    def leaves_one_out(self) -> bool:
        return self.folds == "loo"


@dataclass(frozen=True, kw_only=True)
class Cluster(Learning):
    """Choose k for k-means, and write each row's cluster."""

    k: Annotated[Text, Option("--k", metavar="VALUES", help="As in 2:10 (the default) or 4.")] = (
        None
    )
    keep: Keep = None


@dataclass(frozen=True, kw_only=True)
class Applying(Reading):
    model: Annotated[Path, Argument(metavar="MODEL", help="A saved model, or its folder.")]
    file: Annotated[Path, Argument(metavar="FILE", help="A table with the model's columns.")]


@dataclass(frozen=True, kw_only=True)
class Predict(Applying):
    """Write a saved model's predictions for a table, as CSV."""

    keep: Keep = None
    interval: Annotated[
        float | None, _flag("LEVEL", "Add a regression's prediction interval, as in 0.9.")
    ] = None
    out: Annotated[Path | None, _flag("FILE", "Write here instead of standard output.")] = None


@dataclass(frozen=True, kw_only=True)
class Evaluate(Applying):
    """Score a saved model on a table that has the target."""

    target: Annotated[Text, _flag("COLUMN", "The target, if not named as in training.")] = None
    metric: Annotated[Texts, _flag("A,B", "Metrics to report, if not those of training.")] = None
    weight: Annotated[Text, _flag("COLUMN", "Row weights, if not named as in training.")] = None
    json: Json = False


@dataclass(frozen=True, kw_only=True)
class Bench:
    """Time the built-in models under JAX against plain NumPy."""

    model: Annotated[Texts, _flag("A,B", "The models to time; by default all.")] = None
    sizes: Annotated[Texts, _flag("N,M", "Numbers of rows.")] = None
    json: Json = False
