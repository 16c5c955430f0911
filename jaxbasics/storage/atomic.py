"""Write a file so that a crash leaves the old one or the new one, never a part."""

import os
import secrets
import shutil
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    try:
        if Path(path).exists() and not Path(path).is_file():
            Path(path).write_bytes(data)  # a pipe or a device must not be replaced by a file
        else:
            _replace(Path(path).resolve(), data)  # through a symbolic link, as `open` would
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # name their path


def _replace(target: Path, data: bytes) -> None:
    # Beside the target, because a rename is atomic only within one file system.
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        if draft.exists():
            draft.unlink()
