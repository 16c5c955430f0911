"""The model file's envelope: arrays and one JSON object, with a version and a checksum."""

import hashlib
import json
import os
from typing import Any

import numpy as np
import safetensors.numpy

from jaxbasics.storage.atomic import write_atomically

FORMAT_VERSION = 2
# One metadata entry holds everything: safetensors would write several in a random order.
ENTRY = "jaxbasics"

FilePath = str | os.PathLike[str]
Tensors = dict[str, np.ndarray]


def write_container(path: FilePath, content: dict[str, Any], tensors: Tensors) -> None:
    content = json.loads(json.dumps(content))  # the checksum must be of what a reader will see
    tensors = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    header = {
        "format_version": FORMAT_VERSION,
        "sha256": _checksum(content, tensors),
        "content": content,
    }
    try:
        data = safetensors.numpy.save(tensors, {ENTRY: json.dumps(header)})
    except safetensors.SafetensorError as error:
        sizes = {key: len(json.dumps(value)) for key, value in content.items()}
        largest = max(sizes, key=lambda key: sizes[key])
        raise ValueError(
            f"Can't write {path} ({error}). A safetensors header holds 100 MB, and the largest "
            f"part of this one, its {largest}, takes {sizes[largest] / 1e6:,.0f} MB. Shorten that."
        ) from None
    write_atomically(path, data)


def read_container(path: FilePath) -> tuple[dict[str, Any], Tensors]:
    open(path, "rb").close()  # Python words a missing file or a folder better than safetensors
    damaged = ValueError(
        f"{path} is damaged: its contents do not match its checksum. Copy or save it again."
    )
    try:
        with safetensors.safe_open(os.fspath(path), framework="numpy") as file:
            entry = (file.metadata() or {}).get(ENTRY)
            tensors = {name: file.get_tensor(name) for name in (file.keys() if entry else ())}
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is truncated or damaged, or is not a jaxbasics model file ({error}). "
            "Give a file that `save` wrote, or copy it again."
        ) from None
    if entry is None:
        raise ValueError(
            f"{path} is a safetensors file, but not a jaxbasics model. Give one that `save` wrote."
        )
    try:
        header = json.loads(entry)
        newer = header["format_version"] > FORMAT_VERSION
        intact = newer or header["sha256"] == _checksum(header["content"], tensors)
    except (ValueError, KeyError, TypeError):
        raise damaged from None
    if newer:
        raise ValueError(
            f"{path} has the newer format version {header['format_version']}, and this jaxbasics "
            f"reads up to {FORMAT_VERSION}. Upgrade jaxbasics."
        )
    if not intact:
        raise damaged
    return header["content"], tensors


def _checksum(content: dict[str, Any], tensors: Tensors) -> str:
    digest = hashlib.sha256(json.dumps(content).encode())
    for name, array in sorted(tensors.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
