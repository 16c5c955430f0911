"""How each of a sweep's fits went, epoch by epoch."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int

from jaxbasics.results.sweeps.overview import ranking, setting_columns
from jaxbasics.results.sweeps.sweep_scores import SweepScores
from jaxbasics.search.compiled.curves import Curves

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Curve = Float[np.ndarray, "candidates folds epochs"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class History:
    """What `SweepResult.history` holds: each fit after each epoch, or each step of descent.

    Each array has the axes (candidates, folds, epochs). After an early stop the curves are flat.
    They are NaN after a candidate was dropped by halving, and beyond its own number of epochs.

    Attributes:
        metric: the name of the metric.
        training: the metric on the fold's training rows.
        held_out: the metric on the fold's held-out rows.
        gradient_norm: the norm of the objective's gradient on all the fold's training rows, without
            dropout.

    >>> import jaxbasics as jb
    >>> X, y = jb.load_example("iris")
    >>> model = jb.LogisticRegression(solver=jb.GradientDescent(0.01, steps=20))
    >>> history = jb.sweep(model, {"l2": [0, 1]}, X, y, keep="history").history
    >>> history.metric, history.held_out.shape
    ('log_loss', (2, 5, 20))
    """

    metric: str
    training: Curve
    held_out: Curve
    gradient_norm: Curve
    _settings: dict[str, list[Any]]  # those that vary, with each candidate's value
    _order: Int[np.ndarray, " candidates"]  # the winner, and then the rest from best to worst
    _scored: int  # how many candidates neither diverged nor were dropped

    def plot(self, *, ax: Any = None) -> Figure:
        """The means over the folds, with the best candidates named. `ax` gets the scores alone."""
        from jaxbasics.plots.history import training_curves

        with np.errstate(invalid="ignore", over="ignore"):
            training = self.training.mean(1)[self._order]
            held_out = self.held_out.mean(1)[self._order]
            norm = self.gradient_norm.mean(1)[self._order]
        settings = {key: [each[i] for i in self._order] for key, each in self._settings.items()}
        return training_curves(training, held_out, norm, settings, self.metric, self._scored, ax)

    def __repr__(self) -> str:
        candidates, folds, epochs = self.held_out.shape
        return f"History({self.metric}, {candidates} candidates × {folds} folds × {epochs} epochs)"


def history(result: SweepScores, curves: Curves) -> History:
    """With `average`, the curves are means over the repeats, as the scores are."""
    training, held_out, gradient_norm = (result._repeats.mean(np.asarray(each)) for each in curves)
    columns = setting_columns(result._search.model, result.candidates)
    order = ranking(result)
    return History(
        metric=result.metric,
        training=training,
        held_out=held_out,
        gradient_norm=gradient_norm,
        _settings={key: column for key, column in columns.items() if len(set(column)) > 1},
        _order=np.r_[result.best_index, order[order != result.best_index]],
        _scored=int(np.isfinite(result.mean).sum()),
    )
