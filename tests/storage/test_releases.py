"""What any release stored opens with the same meaning."""

import zipfile

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import jaxbasics as jb
from jaxbasics.core.settings import Settings
from jaxbasics.search.ledger import Ledger
from jaxbasics.storage.fingerprint import _members
from tests.fixtures.releases import ARCHIVES, CASES, L2, Case, ridge_after

STORED = [(release, name) for release in ARCHIVES for name in CASES if CASES[name].since <= release]


def extract(release, file, folder):
    with zipfile.ZipFile(ARCHIVES[release]) as archive:
        return archive.extract(file, folder)


def classes_in(model):
    inner = [child for child in model._children().values() if isinstance(child, Settings)]
    return {type(model)}.union(*map(classes_in, inner))


def test_every_estimator_and_solver_has_a_fixture():
    exports = [getattr(jb, name) for name in jb.__all__]
    public = {kind for kind in exports if isinstance(kind, type) and issubclass(kind, Settings)}
    covered = set().union(*(classes_in(CASES[name].model()) for _, name in STORED))
    assert public - covered == {jb.Estimator}


@pytest.mark.parametrize(("release", "name"), STORED)
def test_a_model_file_gives_the_outputs_that_it_gave(release, name, tmp_path):
    case = CASES[name]
    fitted = jb.load(extract(release, f"{name}.safetensors", tmp_path), **case.functions)
    assert_allclose(case.outputs(fitted), fitted.metadata["outputs"], rtol=1e-5, atol=1e-6)


@pytest.mark.filterwarnings("ignore::jaxbasics.FitWarning")  # a grid of two has only edges
@pytest.mark.parametrize(("release", "name"), [pair for pair in STORED if CASES[pair[1]].grid])
def test_a_finished_checkpoint_resumes_without_a_fit(release, name, tmp_path, monkeypatch):
    path = extract(release, f"{name}.checkpoint", tmp_path)
    stored = load_file(path)["scores"]
    record = Ledger.record

    def record_elsewhere(ledger, *chunk):
        assert ledger.path is None  # pooling a metric over small folds has a ledger of its own
        record(ledger, *chunk)

    monkeypatch.setattr(Ledger, "record", record_elsewhere)
    assert_array_equal(CASES[name].sweep(path).scores, stored[..., 0])


@pytest.mark.parametrize("release", ARCHIVES)
def test_a_later_setting_off_its_default_is_another_sweep(release, tmp_path):
    other = Case(lambda: ridge_after(jb.Imputer(), jb.StandardScaler(skip_binary=True)), L2)
    with pytest.raises(ValueError, match="other settings"):
        other.sweep(extract(release, "scaled.checkpoint", tmp_path))


@pytest.mark.filterwarnings("ignore::jaxbasics.FitWarning")
def test_steps_without_settings_are_told_apart(tmp_path):
    Case(lambda: ridge_after(jb.Imputer()), L2).sweep(tmp_path / "checkpoint")
    with pytest.raises(ValueError, match="other steps"):
        Case(lambda: ridge_after(jb.MinMaxScaler()), L2).sweep(tmp_path / "checkpoint")


def test_a_users_subclass_is_hashed_with_the_settings_that_it_had():
    """Its generated `__init__` is hashed as bytecode, which differs in every Python."""

    class Mine(jb.LogisticRegression):
        lower: float = jb.continuous(2.0)

    released = {"l1", "l2", "intercept", "solver", "loss", "gamma"}
    assert set(_members(Mine)["__init__"].__kwdefaults__) == released | {"lower"}
