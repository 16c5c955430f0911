"""From a grid to candidates, and from candidates to batches that share one program."""

import bisect
import itertools
import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jaxbasics.core.estimator import Estimator
from jaxbasics.core.settings import Setting
from jaxbasics.data.checks import check_seed, check_setting
from jaxbasics.features.batching import batches

Candidate = dict[str, Any]
Grid = dict[str, list[Any]]
MAX_CANDIDATES = 1_000_000


class Batch(NamedTuple):
    """Candidates that differ only in settings that the model can vary within one call."""

    model: Estimator
    swept: dict[str, np.ndarray]  # by path, one value for each member
    members: Int[np.ndarray, " candidates"]  # positions in the list of all candidates


def expand(grid: Any, samples: int | None = None, seed: int = 0) -> list[Candidate]:
    """A dict of lists gives their product. In a list of dicts, only a `list` holds alternatives.

    With `samples`, that many are drawn instead, and a value may be a `scipy.stats` distribution.
    """
    if isinstance(grid, Mapping):
        grids = [{key: _alternatives(key, values) for key, values in grid.items()}]
    elif isinstance(grid, list | tuple) and all(isinstance(part, Mapping) for part in grid):
        grids = [{k: v if isinstance(v, list) else [v] for k, v in part.items()} for part in grid]
    else:
        raise ValueError(
            "The grid must be a dict of lists, such as {'l2': [0.1, 1, 10]}, or a list of dicts."
        )
    sizes = [math.prod(map(len, part.values())) for part in grids]
    drawn = [key for part in grids for key in part if any(map(_is_distribution, part[key]))]
    if samples is None and drawn:
        raise ValueError(
            f"The grid's {drawn[0]!r} is a distribution. Say how many to draw, as in samples=50."
        )
    if samples is not None and any(sizes):
        whole = isinstance(samples, int | np.integer) and not isinstance(samples, bool)
        if not (whole and 0 < samples <= MAX_CANDIDATES):
            raise ValueError(f"samples is {samples!r}. Give a count from 1 to {MAX_CANDIDATES:,}.")
        rng = np.random.default_rng(check_seed(seed))
        if drawn:
            return _draw([part for part in grids if all(part.values())], samples, rng)
        if samples < sum(sizes):
            return _subset(grids, sizes, samples, rng)
    if not 0 < sum(sizes) <= MAX_CANDIDATES:
        raise ValueError(f"The grid has {sum(sizes):,} candidates. Give 1 to {MAX_CANDIDATES:,}.")
    return [
        dict(zip(part, map(_plain, values), strict=True))
        for part in grids
        for values in itertools.product(*part.values())
    ]


def _draw(grids: list[Grid], samples: int, rng: np.random.Generator) -> list[Candidate]:
    """Each candidate picks one of the dicts, and then each of its values, independently."""

    def pick(options: list[Any]) -> Any:
        chosen = options[rng.integers(len(options))]
        if not _is_distribution(chosen):
            return chosen
        return chosen.rvs(random_state=rng) if hasattr(chosen, "rvs") else chosen.sample(rng=rng)

    return [
        {key: _plain(pick(options)) for key, options in pick(grids).items()} for _ in range(samples)
    ]


def _subset(
    grids: list[Grid], sizes: list[int], samples: int, rng: np.random.Generator
) -> list[Candidate]:
    """Distinct combinations, in the product's order. The product may be too long to list."""
    candidates = []
    starts = [0, *itertools.accumulate(sizes)]
    for number in np.sort(rng.choice(starts[-1], samples, replace=False)):
        which = bisect.bisect(starts, number) - 1
        part = grids[which]
        places = np.unravel_index(number - starts[which], [len(v) for v in part.values()])
        candidates.append({k: _plain(part[k][at]) for k, at in zip(part, places, strict=True)})
    return candidates


def into_batches(model: Estimator, candidates: list[Candidate], pads: bool = True) -> list[Batch]:
    """Group the candidates that can be fitted in one call, since they differ only in values.

    With `pads`, sizes such as k share a batch too, where the model can pad to the largest.
    """
    settings = {key: model._find(key) for key in dict.fromkeys(itertools.chain(*candidates))}
    batchable = {
        key: batches(model, setting.path) and (pads or not _is_size(setting))
        for key, setting in settings.items()
    }
    groups: dict[Any, list[int]] = {}
    for index, candidate in enumerate(candidates):
        if len({settings[key].path for key in candidate}) < len(candidate):
            raise ValueError(f"Two of the grid's keys {list(candidate)} name the same setting.")
        # For each key: whether it can vary in a batch, and the shape or value that must match.
        signature = tuple(
            (key, True, getattr(value, "shape", ()))
            if batchable[key] and isinstance(value, numbers.Real | np.ndarray)
            else (key, False, _hashable(value))
            for key, value in candidate.items()
        )
        groups.setdefault(signature, []).append(index)

    found = []
    for signature, members in groups.items():
        fixed, swept = {}, {}
        for key, varies, _ in signature:
            setting = settings[key]
            value = candidates[members[0]][key]
            if varies:
                values = swept[setting.path] = np.array([candidates[i][key] for i in members])
                value = values.max() if setting.rule.static else values[0]
            check_setting(setting, values if varies else value)
            fixed[setting.path] = value
        found.append(Batch(model.replace(**fixed), swept, np.array(members)))
        if found[-1].model.task != model.task:
            raise ValueError(
                f"The grid changes the task from {model.task} to {found[-1].model.task}, and with "
                "it the meaning of y. Set that in the model, and leave it out of the grid."
            )
    return found


def _is_size(setting: Setting) -> bool:
    """A count that makes a model simpler or not, unlike a seed."""
    return setting.rule.static and setting.rule.simpler is not None


def _is_distribution(value: Any) -> bool:
    """Either of SciPy's kinds: `loguniform(1, 10)`, or `Uniform(a=1, b=10)`."""
    return hasattr(value, "rvs") or (hasattr(value, "sample") and hasattr(value, "icdf"))


def _alternatives(key: str, values: Any) -> list[Any]:
    if _is_distribution(values):
        return [values]
    if isinstance(values, jax.Array):
        values = np.asarray(values)
    if isinstance(values, str) or not np.iterable(values):
        raise ValueError(f"The grid's {key!r} is {values!r}. Give a list of values: [{values!r}].")
    return list(values)


def _plain(value: Any) -> Any:
    """Python numbers for NumPy's. A list becomes a tuple, so that it stays one value."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return np.array(value) if value.ndim else value.item()
    return tuple(value) if isinstance(value, list) else value


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple((name, _hashable(each)) for name, each in value.items())
    return tuple(value.flat) if isinstance(value, np.ndarray) else value


def as_key(candidate: Candidate) -> Any:
    return frozenset((key, _hashable(value)) for key, value in candidate.items())
