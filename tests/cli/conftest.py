import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from jaxbasics.cli.app import app


class Cli:
    """Runs commands in this process, so that they share compiled programs."""

    def __call__(self, *arguments, code=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.stderr
        return result

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout, parse_constant=pytest.fail)

    def csv(self, *arguments):
        return pl.read_csv(self(*arguments).stdout_bytes)

    def error(self, *arguments):
        result = self(*arguments, code=1)
        assert not result.stdout
        return result.stderr.splitlines()[-1]


@pytest.fixture(scope="session")
def cli():
    return Cli()


@pytest.fixture(scope="session")
def customers():
    """A churn export. Tests keep its shape where they can, since each new shape compiles."""
    rng = np.random.default_rng(0)
    age, spend = rng.normal(40, 10, 200).round(), rng.gamma(4, 20, 200).round(2)
    plan = rng.choice(["basic", "plus", "pro"], 200)
    risk = (age - 40) / 6 - (spend - 80) / 40 + (plan == "basic") + rng.logistic(size=200)
    return pl.DataFrame(
        {
            "id": [f"C{row:03}" for row in range(200)],
            "age": age,
            "spend": spend,
            "plan": plan,
            "churn": np.where(risk > np.quantile(risk, 0.7), "yes", "no"),
        }
    )


@pytest.fixture
def write(tmp_path):
    def write(frame, name="table.csv", **options):
        frame.write_csv(tmp_path / name, **options)
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def trained(cli, customers, tmp_path_factory):
    """A sweep's file, its folder of results, and what it printed."""
    folder = tmp_path_factory.mktemp("trained")
    customers.write_csv(file := folder / "customers.csv")
    return (
        file,
        folder / "out",
        cli.json("sweep", file, "--target", "churn", "--out", folder / "out"),
    )
