"""The command line. JAX is imported only once a command has work to do."""

from jaxbasics.cli.app import main

__all__ = ["main"]
