"""A progress bar for people."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(
    total: int, wanted: bool | None, label: str = ""
) -> Iterator[Callable[[int], None]]:
    """A function that shows how many fits are done. By default only people see it, not logs."""
    if wanted is None:
        wanted = "ipykernel" not in sys.modules and sys.stderr is not None and sys.stderr.isatty()
    if not wanted:
        yield lambda done: None
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "fits",
        progress.TimeElapsedColumn(),
    )
    screen = console.Console(stderr=True, force_jupyter=False)
    with progress.Progress(*columns, console=screen, transient=screen.is_terminal) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)
