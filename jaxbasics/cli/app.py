"""From arguments to a command, and from its failure to a message and an exit code."""

import errno
import gc
import importlib
import os
import sys
from typing import Annotated

import typer

from jaxbasics import __version__
from jaxbasics.cli import options
from jaxbasics.cli.cache import remember_compilations

COMMANDS = (options.Sweep, options.Predict, options.Evaluate, options.Cluster, options.Bench)
INTERRUPTED = 130


def main() -> None:
    # Importing and tracing make many objects and little garbage, so looking for it rarely pays.
    gc.set_threshold(200_000, 10, 10)
    try:
        with remember_compilations():
            app(prog_name="jaxbasics")
    except SystemExit as end:
        if end.code == INTERRUPTED:  # the interpreter would wait for a program that still runs
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(INTERRUPTED)
        raise
    finally:
        gc.freeze()  # nor does a last collection on the way out


def execute(command: object, **_: object) -> None:
    """Hand the options to `run` in the module that is named after them."""
    from jaxbasics.cli import console

    try:
        module = importlib.import_module(f"jaxbasics.cli.{type(command).__name__.lower()}")
        with console.showing_warnings() as warnings:
            module.run(command, warnings)
    except BrokenPipeError:
        raise  # as after `| head`, which Typer ends quietly
    except OSError as error:
        # Every file is opened by its name, so a full disk without one is behind a redirection.
        full = error.errno in (errno.ENOSPC, errno.EFBIG)
        where = error.filename or (full and "Standard output")
        console.tell(f"Error: {where}: {error.strerror}." if where else f"Error: {error}")
        raise typer.Exit(1) from None
    except ValueError as error:
        console.tell(f"Error: {error}")
        raise typer.Exit(1) from None
    except MemoryError:
        console.tell("Error: The memory ran out. Use fewer rows or columns.")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        resumable = isinstance(command, options.Sweep) and command.out
        console.tell(f"Interrupted.{' Add --resume to go on from here.' if resumable else ''}")
        raise typer.Exit(INTERRUPTED) from None


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


app = typer.Typer(
    result_callback=execute,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _command in COMMANDS:
    app.command(_command.__name__.lower())(_command)


@app.callback()
def _introduce(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """From a table to a tuned model, an honest score and a report.

    Try: jaxbasics sweep --example breast-cancer
    """
