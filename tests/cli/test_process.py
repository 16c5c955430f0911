"""What only a real process shows: its imports, its cache and its exit."""

import os
import subprocess
import sys
import warnings

import pytest

from jaxbasics.cli import console
from jaxbasics.cli.cache import remember_compilations
from jaxbasics.verbs.contest import contest

posix = pytest.mark.skipif(sys.platform != "linux", reason="uses XDG_CACHE_HOME and Unix modes")


def run(*arguments, home):
    """The modules that the command imported, and its standard output."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    command = [sys.executable, "-X", "importtime", "-m", "jaxbasics", *arguments]
    environment["XDG_CACHE_HOME"] = str(home)
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    lines = result.stderr.splitlines()
    assert [line for line in lines if not line.startswith("import time:")] == []
    return {line.rpartition("|")[2].strip() for line in lines}, result.stdout


def test_help_imports_no_numerical_library(tmp_path):
    modules, text = run("sweep", "--help", home=tmp_path)
    assert "--target" in text
    assert "typer" in modules
    assert not {"jax", "numpy", "polars"} & modules


@posix
def test_a_second_run_compiles_nothing(tmp_path):
    cache = tmp_path / "jaxbasics"
    first = run("sweep", "--example", "diabetes", home=tmp_path)[1]
    compiled = {path: path.stat().st_mtime_ns for path in cache.glob("*-cache")}
    modules, second = run("sweep", "--example", "diabetes", home=tmp_path)
    # Every compilation is written to the cache, however short it was.
    assert compiled
    assert compiled == {path: path.stat().st_mtime_ns for path in cache.glob("*-cache")}
    assert second == first
    assert cache.stat().st_mode & 0o777 == 0o700
    assert "matplotlib" not in modules


@posix
def test_a_cache_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    (tmp_path / "jaxbasics").mkdir()
    (tmp_path / "jaxbasics").chmod(0o777)
    with remember_compilations():
        assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


@posix
def test_the_caches_variables_end_with_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    with remember_compilations():
        assert os.environ["JAX_COMPILATION_CACHE_DIR"] == str(tmp_path / "jaxbasics")
    assert list(os.environ) == ["XDG_CACHE_HOME"]


def test_an_interrupted_sweep_ends_cleanly_and_resumes(cli, trained, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    command = ["sweep", trained[0], "--target", "churn", "--out", tmp_path]
    with monkeypatch.context() as patch:
        patch.setattr(contest.Contest, "fit", interrupt)
        assert cli(*command, code=130).stderr == "Interrupted. Add --resume to go on from here.\n"
    assert "checkpoint" in cli.error(*command, "--resume", "--seed", "1")
    assert cli.json(*command, "--resume") == trained[2]
    files = {path.name for path in tmp_path.iterdir()}
    assert files == {"model.safetensors", "scores.csv", "report.html"}


def test_a_damaged_cache_entry_is_deleted_in_silence(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    for name in ("jit_run-12ab-cache", "jit_runs-34cd-cache"):
        (tmp_path / name).touch()
    message = "Error reading persistent compilation cache entry for 'jit_run': error: truncated"
    with console.showing_warnings() as shown:
        warnings.warn(message, stacklevel=1)
    assert not shown and [path.name for path in tmp_path.iterdir()] == ["jit_runs-34cd-cache"]


def test_a_failed_write_names_its_file_and_keeps_the_old_one(cli, trained, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (out := tmp_path / "out.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    message = cli.error("predict", trained[1], trained[0], "--out", out)
    assert message == f"Error: {out}: No space left on device."
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
