"""The scores of a sweep so far, and the checkpoint file that keeps them."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import Bool, Float, Int

from jaxbasics.estimator import UNSURE
from jaxbasics.fitting.atomic import write_atomically
from jaxbasics.fitting.placement import from_all_hosts
from jaxbasics.settings import Settings

PENDING = UNSURE - 1
FORMAT, VERSION = "jaxbasics-checkpoint", 1


class Ledger:
    """Each fit's status and scores. With a path, every entry is on disk before the next is made."""

    def __init__(
        self, shape: tuple[int, int], path: str | os.PathLike | None, identity: dict[str, str]
    ) -> None:
        self.status: Int[np.ndarray, "candidates folds"] = np.full(shape, PENDING, np.int8)
        self.scores: Float[np.ndarray, "candidates folds ..."] = np.empty((*shape, 0))
        self.path, self.identity = path and Path(path), identity
        if self.path:
            if self.path.exists():
                self._resume(self.path)
            # Hosts may have been stopped between each other's writes, and must do the same work.
            self.status = from_all_hosts(self.status).min(0)
            self._save(self.path)  # an unwritable path should fail now, not after the first chunk

    def waiting(self, members: np.ndarray, state: int) -> Bool[np.ndarray, " folds"]:
        return (self.status[members] == state).any(0)

    def record(self, members: np.ndarray, folds: np.ndarray, scores: Any, status: Any) -> None:
        """Enter a chunk's results, which come as (folds, members, ...)."""
        if not self.scores.size:
            self.scores = np.full((*self.status.shape, *scores.shape[2:]), np.nan)
        cells = members[None], folds[:, None]
        self.scores[cells], self.status[cells] = scores, status
        if self.path:
            self._save(self.path)

    def _save(self, path: Path) -> None:
        arrays = {"status": self.status, "scores": self.scores}
        header = {"version": VERSION, "identity": self.identity, "checksum": digest(arrays)}
        write_atomically(path, safetensors.numpy.save(arrays, {FORMAT: json.dumps(header)}))

    def _resume(self, path: Path) -> None:
        remedy = "Delete it, or give another path."
        try:
            with safetensors.safe_open(path, "numpy") as file:
                header = json.loads((file.metadata() or {})[FORMAT])
                if header["version"] > VERSION:
                    raise ValueError(f"The checkpoint {path} is from a newer jaxbasics. Upgrade.")
                arrays = {name: file.get_tensor(name) for name in ("status", "scores")}
            intact = header["checksum"] == digest(arrays)
        except (safetensors.SafetensorError, KeyError, json.JSONDecodeError):
            intact = False
        if not intact:
            raise ValueError(f"{path} is damaged, or is not a sweep's checkpoint. {remedy}")
        if other := [
            part for part, own in self.identity.items() if header["identity"][part] != own
        ]:
            raise ValueError(
                f"The checkpoint {path} is from a sweep with other {' and '.join(other)}. {remedy}"
            )
        self.status, self.scores = arrays["status"].copy(), arrays["scores"].copy()


def digest(value: Any) -> str:
    """A hash of arrays, settings, functions and containers that is the same in every process."""
    if isinstance(value, Settings):
        # Leaving defaults out lets a later release add a setting and still open the checkpoint.
        changed = {
            s.path: s.value
            for s in value._settings()
            if not isinstance(s.value, Settings) and digest(s.value) != digest(s.field.default)
        }
        kinds = [type(value).__name__, *sorted({o for s in value._settings() for o in s.owners})]
        return digest((kinds, changed))
    if isinstance(value, np.ndarray):
        hashed = hashlib.sha256(f"{value.dtype.str}{value.shape}".encode())
        hashed.update(np.ascontiguousarray(value).ravel().view(np.uint8).data)
        return hashed.hexdigest()
    if isinstance(value, dict):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        text = ",".join(map(digest, value))
    elif callable(value):
        text = _describe_function(value)
    else:
        text = repr(value)
    return hashlib.sha256(text.encode()).hexdigest()


def _describe_function(function: Any) -> str:
    """Its name; and for a user's own, its code and constants, since lambdas share one name."""
    function = getattr(function, "function", function)
    if hasattr(function, "func"):  # a functools.partial
        return digest((function.func, function.args, function.keywords))
    name = getattr(function, "__qualname__", type(function).__qualname__)
    code = getattr(function, "__code__", None)
    if code is None or function.__module__.partition(".")[0] in ("jaxbasics", "jax", "optax"):
        return name
    values = [*code.co_consts, *(cell.cell_contents for cell in function.__closure__ or ())]
    values += function.__defaults__ or ()
    plain = [value for value in values if isinstance(value, int | float | str)]
    return f"{name}{code.co_code.hex()}{code.co_names}{plain}"
