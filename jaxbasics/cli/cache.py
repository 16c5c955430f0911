"""JAX's persistent compilation cache, so that a second run on a file compiles nothing."""

import os

import platformdirs


def remember_compilations() -> None:
    """JAX reads these variables when it is imported. Any that the user has set are kept."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = platformdirs.user_cache_path("jaxbasics")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return  # as in a read-only home: every run then compiles
    # The cache holds machine code, so a folder that others can write to must not be trusted.
    if not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
