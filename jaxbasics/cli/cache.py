"""JAX's persistent compilation cache, so that a second run on a file compiles nothing."""

import glob
import os
import re
from contextlib import AbstractContextManager
from pathlib import Path

import platformdirs

from jaxbasics.data.environment import default_variables

_FAULT = re.compile(r"Error (?:reading|writing) persistent compilation cache entry for '([^'/]+)'")


def remember_compilations() -> AbstractContextManager[None]:
    """JAX reads these variables when it is imported. Any that the user has set are kept."""
    variables = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := _private_folder()):
        variables["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    return default_variables(variables)


def _private_folder() -> Path | None:
    folder = platformdirs.user_cache_path("jaxbasics")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None  # as in a read-only home: every run then compiles
    # The cache holds machine code, so a folder that others can write to must not be trusted.
    if not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022):
        return folder
    return None


def heal(warning: str) -> bool:
    """If this is JAX's warning of a damaged entry, delete the entry and return True.

    JAX compiles such a program again, but never overwrites its entry.
    """
    fault = _FAULT.match(warning)
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if not fault or not folder:
        return False
    try:
        # The warning names only the function, so its other shapes go too.
        for entry in Path(folder).glob(f"{glob.escape(fault[1])}-*"):
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return True
