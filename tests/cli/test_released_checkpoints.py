"""`--resume` in a folder where the second release's command left its checkpoint.

That command wrote the files in `tests/fixtures` from `POLICIES`, with the flags below.
"""

import shutil
from pathlib import Path

import polars as pl
import pytest

from jaxbasics.results.sweeps.comparison import Comparison
from jaxbasics.search.ledger import Ledger

FIXTURES = Path(__file__).parents[1] / "fixtures"
POLICIES = pl.DataFrame(
    {
        "age": [row % 7 + 0.5 for row in range(40)],
        "years": [row % 4 + 1 for row in range(40)],
        "claims": [(row % 7) * (row % 4 + 1) + row % 3 for row in range(40)],
    }
)


@pytest.fixture
def command(write, monkeypatch):
    monkeypatch.setattr(Comparison, "report", lambda *_: None)
    return ["sweep", write(POLICIES), "--target", "claims", "--test-size", 0]


def test_scores_of_rates_are_not_mixed_with_those_of_counts(cli, command, tmp_path):
    command += ["--exposure", "years"]
    shutil.copy(FIXTURES / "command-exposure.checkpoint", tmp_path / "poisson.checkpoint")
    resume = ["--out", tmp_path, "--resume"]
    assert "folds" in cli.error(*command, *resume, "--seed", 1)

    resumed, fresh = cli.json(*command, *resume), cli.json(*command)
    assert "starts afresh" in resumed["warnings"].pop(0)
    assert resumed == fresh


def test_a_weighted_sweep_goes_on_with_its_own_grid(cli, command, tmp_path, monkeypatch):
    shutil.copy(FIXTURES / "command-weight.checkpoint", tmp_path / "linear.checkpoint")
    record = Ledger.record

    def record_no_checkpoint(ledger, *chunk):
        assert ledger.path is None, "A finished sweep was fitted again."
        record(ledger, *chunk)

    monkeypatch.setattr(Ledger, "record", record_no_checkpoint)
    resumed = cli.json(*command, "--weight", "years", "--out", tmp_path, "--resume")
    assert resumed["cv_score"] == pytest.approx(
        12.876796953106737, rel=1e-6
    )  # as that release printed
