"""The command `cluster`."""

import dataclasses
from pathlib import Path
from warnings import filterwarnings

import numpy as np
import polars as pl

import jaxbasics as jb
from jaxbasics.cli import console, output, reading
from jaxbasics.cli.options import Cluster
from jaxbasics.cli.values import parse_size, parse_values
from jaxbasics.data.checks import warn
from jaxbasics.data.source import Reading
from jaxbasics.data.tables.table import count
from jaxbasics.report.findings import table_facts
from jaxbasics.report.summary import Summary, number
from jaxbasics.verbs.contest.families import pipeline

CLUSTERS, ELBOW, SCATTER = "clusters.csv", "elbow.png", "clusters.png"
FILES = (CLUSTERS, output.SCORES, output.MODEL, ELBOW, SCATTER, output.REPORT)
MOST_CLUSTERS = 10  # that are tried without --k


def run(options: Cluster, warnings: list[str]) -> None:
    table = reading.open_table(options)
    kept = reading.kept_columns(table, options.keep)
    answers = {} if options.example is None else {table.names[-1]: "the example's target"}
    source = reading.read_source(table, options, answers)
    memory = parse_size(options.max_memory)
    schema = source.schema(Reading())
    source.note_dense_size(schema, memory)
    x = source.encode(schema, Reading()).x
    for note in table.notes:
        warn(note)
    grid = {"k": _counts(options.k, len(x))}
    if options.out is not None:
        output.prepare_folder(options.out, FILES, options.file)

    # Standardised, a rare category's 1 would lie so far out that it took a cluster for itself.
    model = pipeline(jb.StandardScaler(skip_binary=True), jb.KMeans(k=2))
    filterwarnings("ignore", "The best k, 2,")  # at the edge, but one cluster has no silhouette
    result = jb.sweep(model, grid, x, seed=options.seed, max_memory=memory)
    labels = result.fitted.labels
    sizes = np.bincount(labels, minlength=result.best["k"])
    summary = _summary(result, sizes, table_facts(len(x), schema))

    columns = [*kept, pl.Series("cluster", labels)]
    if options.out is not None:
        metadata = reading.how_read(options, table)
        fitted = dataclasses.replace(result.fitted, schema=schema, metadata=metadata)
        fitted.save(options.out / output.MODEL)
        output.write_csv(columns, options.out / CLUSTERS)
        output.write_csv(result.table(), options.out / output.SCORES)
        _write_pictures(options.out, str(table.path), summary, warnings, result, x)
        console.tell(f"Wrote {', '.join(FILES)} in {options.out}")
    if options.json:
        answer = {
            "rows": len(x),
            "features": x.shape[1],
            "task": "clustering",
            "model": "kmeans",
            "metric": result.metric,
            "best": result.best,
            "score": result.best_score,
            "sizes": sizes,
            "labels": labels,
            "dropped_columns": schema.dropped,
            "warnings": warnings,
        }
        console.show_json(answer)
        return
    if options.out is None:
        output.write_csv(columns, None)
    console.show(summary, stderr=options.out is None)


def _counts(given: str | None, rows: int) -> list[int]:
    """The numbers of clusters to try."""
    most = min(max(rows - 1, 2), MOST_CLUSTERS)
    counts = list(range(2, most + 1)) if given is None else parse_values(given)
    if not all(type(k) is int and 2 <= k < rows for k in counts):
        raise ValueError(
            f"--k takes whole numbers from 2 to one less than the number of rows ({rows:,})."
        )
    return counts


def _summary(result: jb.SweepResult, sizes: np.ndarray, facts: dict[str, str]) -> Summary:
    rows = [
        [str(candidate["k"]), *(number(each[index, 0]) for each in result.all_scores.values())]
        for index, candidate in enumerate(result.candidates)
    ]
    facts = facts | {
        "Search": "k-means on the standardised features; the best silhouette wins",
        "Clusters": "; ".join(f"{label}: {count(size, 'row')}" for label, size in enumerate(sizes)),
    }
    headline = f"Best: {len(sizes)} clusters, with a silhouette of {number(result.best_score)}"
    return Summary(headline, {"Scores": [["k", *result.all_scores], *rows]}, facts)


def _write_pictures(
    folder: Path,
    source: str,
    summary: Summary,
    warnings: list[str],
    result: jb.SweepResult,
    x: np.ndarray,
) -> None:
    from jaxbasics.report.clustering import cluster_pictures  # matplotlib is slow to import
    from jaxbasics.report.page import write_page

    pictures = cluster_pictures(result, x)
    for name, picture in zip((ELBOW, SCATTER), pictures, strict=True):
        output.write_png(picture.figure, folder / name)
    write_page(folder / output.REPORT, source, summary, warnings, pictures)
