"""The scores of a sweep so far, and the checkpoint file that keeps them."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import Bool, Float, Int

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator
from jaxbasics.data.dataset import Dataset
from jaxbasics.runtime.placement import Placement, from_all_hosts, json_from_all_hosts
from jaxbasics.search.arguments.grid import Candidate
from jaxbasics.search.compiled.keeping import NO_RECORDS, Records
from jaxbasics.search.compiled.store import NO_STORE, Store
from jaxbasics.storage.atomic import write_atomically
from jaxbasics.storage.fingerprint import alike, digest, digest_of_steps

PENDING = -2  # the status of a fit that is still to be made
FORMAT = "jaxbasics-checkpoint"
VERSION = 2


class EarlierReleaseError(ValueError):
    """A checkpoint that an earlier release wrote has these folds, but other data or settings."""


class Identity(NamedTuple):
    """All that decides a sweep's scores."""

    digests: dict[str, str]  # of the data, folds, steps, and settings but for their real numbers
    floats: Float[np.ndarray, " floats"]  # those numbers, whose last bits may differ
    exact_settings: str  # a digest with the numbers in it, which is all that version 1 holds

    def differences(self, digests: dict[str, str], floats: np.ndarray | None) -> list[str]:
        """The names of the parts in which a checkpoint, or another host, differs from this."""
        own = self.digests | ({"settings": self.exact_settings} if floats is None else {})
        # A part that an earlier release did not record cannot be compared.
        other = [part for part in own if part in digests and digests[part] != own[part]]
        if floats is not None and "settings" not in other and not alike(self.floats, floats):
            other.append("settings")
        return other


ANONYMOUS = Identity({}, np.empty(0), "")


class Ledger:
    """Each fit's status and scores. With a path, every entry is on disk before the next is made.

    What else the sweep keeps goes to the `store`, whose arrays join the file under a checksum of
    their own. A sweep that keeps nothing writes none of that.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        path: str | os.PathLike | None,
        identity: Identity,
        store: Store = NO_STORE,
    ) -> None:
        self.status: Int[np.ndarray, "candidates folds"] = np.full(shape, PENDING, np.int8)
        self.scores: Float[np.ndarray, "candidates folds ..."] = np.empty((*shape, 0))
        self.path = path and Path(path)
        self.identity = identity
        self.store = store
        if self.path:
            if self.path.exists():
                self._resume(self.path)
            # Hosts may have been stopped between each other's writes, and must do the same work.
            self.status = from_all_hosts(self.status).min(0)
            self._save(self.path)  # an unwritable path should fail now, not after the first chunk

    def waiting(self, members: np.ndarray) -> Bool[np.ndarray, " folds"]:
        """The folds on which any of these candidates is still to be fitted."""
        return (self.status[members] < 0).any(0)  # older files mark a fit to be redone with -1

    def record(
        self,
        members: np.ndarray,
        folds: np.ndarray,
        scores: Any,
        status: Any,
        records: Records = NO_RECORDS,
    ) -> None:
        """Enter a chunk's results, which come as (folds, members, ...)."""
        if not self.scores.size:
            self.scores = np.full((*self.status.shape, *scores.shape[2:]), np.nan)
        cells = members[None], folds[:, None]
        self.scores[cells], self.status[cells] = scores, status
        self.store.put(members, folds, records)
        if self.path:
            self._save(self.path)

    def _save(self, path: Path) -> None:
        arrays = {"status": self.status, "scores": self.scores, "floats": self.identity.floats}
        header = {"version": VERSION, "identity": self.identity.digests, "checksum": digest(arrays)}
        if kept := self.store.arrays:
            header["kept"] = digest(kept)
        write_atomically(path, safetensors.numpy.save(arrays | kept, {FORMAT: json.dumps(header)}))

    def _resume(self, path: Path) -> None:
        if path.is_dir():
            raise ValueError(f"checkpoint takes a file's path, but {path} is a folder.")
        try:
            with safetensors.safe_open(path, "numpy") as file:
                header = json.loads((file.metadata() or {})[FORMAT])
                if header["version"] > VERSION:
                    raise ValueError(f"The checkpoint {path} is from a newer jaxbasics. Upgrade.")
                names = ["status", "scores"]
                if header["version"] > 1:
                    names.append("floats")
                arrays = {name: file.get_tensor(name) for name in names}
                kept = {name: file.get_tensor(name) for name in set(file.keys()) - set(names)}
            intact = header["checksum"] == digest(arrays)
            if "kept" in header:
                intact &= header["kept"] == digest(kept)
        except (safetensors.SafetensorError, KeyError, json.JSONDecodeError):
            intact = False
        if not intact:
            raise ValueError(f"{path} is damaged, or is not a sweep's checkpoint. Give a new path.")
        if other := self.identity.differences(header["identity"], arrays.get("floats")):
            is_earlier = header["identity"].keys() < self.identity.digests.keys()
            refusal = EarlierReleaseError if is_earlier and "folds" not in other else ValueError
            raise refusal(
                f"The checkpoint {path} is from a sweep with other {' and '.join(other)}. "
                "Delete it, or give another path."
            )
        self.status, self.scores = arrays["status"].copy(), arrays["scores"].copy()
        for name, array in self.store.arrays.items():
            array[...] = kept[name]


def open_ledger(
    data: Dataset,
    folds: Folds,
    model: Estimator,
    candidates: list[Candidate],
    metrics: Any,
    seed: int,
    dtype: Any,
    placement: Placement,
    path: str | os.PathLike | None,
    store: Store = NO_STORE,
) -> Ledger:
    """A ledger that knows all that decides the scores. Every host must arrive at the same."""
    shape = (len(candidates), len(np.asarray(folds.train)))
    if path is None and jax.process_count() == 1:
        return Ledger(shape, None, ANONYMOUS, store)
    settings: tuple = (model, candidates, metrics, seed, dtype and np.dtype(dtype).name)
    if any(store.keep):
        settings += (store.keep,)
    floats: list[float] = []
    offsets = () if data.offset is None else (data.offset,)  # so that older files still match
    digests = {
        "data": digest((data.x, data.y, data.weight, data.training_weight(), *offsets)),
        "folds": digest([np.asarray(part, np.float32) for part in folds]),
        "settings": digest(settings, floats=floats),
        "steps": digest_of_steps(model),
    }
    hosts = json_from_all_hosts([digests, floats])
    if placement.rows_elsewhere:
        digests |= {part: digest([host[part] for host, _ in hosts]) for part in ("data", "folds")}
        pooled = {part: digests[part] for part in ("data", "folds")}
        hosts = [(host | pooled, numbers) for host, numbers in hosts]
    first = Identity(hosts[0][0], np.array(hosts[0][1]), "")  # so that all reach one verdict
    for host in hosts:
        if other := first.differences(*host):
            raise ValueError(
                f"The hosts were given different {other[0]}. Make the same call on each, "
                'or pass shard="rows" and an explicit grid if each has rows of its own.'
            )
    identity = Identity(digests, first.floats, digest(settings, version=1))
    return Ledger(shape, path, identity, store)
