"""The package and the command tell the same version."""

import re

from typer.testing import CliRunner

import jaxbasics as jb
from jaxbasics.cli.app import app


def test_the_command_prints_the_packages_version():
    assert re.match(r"\d+\.\d+\.\d+", jb.__version__)
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.output) == (0, f"{jb.__version__}\n")
