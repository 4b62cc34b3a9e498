import os
from pathlib import Path

# Tests run in parallel, and idle OpenMP and BLAS threads would spin on the cores that the other tests need.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "8")
# `auto` must behave alike, and stay offline, whichever extras are installed.
os.environ["FOLDWISE_PRETRAINED"] = "0"

import pytest
from helpers import Project

from foldwise.utils.system_resources import raise_gc_threshold

raise_gc_threshold()


@pytest.fixture(scope="session", autouse=True)
def skip_disk_flushes():
    """Tests write thousands of files, none of which has to survive a power failure."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "workspace")


@pytest.fixture
def large_table(monkeypatch):
    """Treat a test's few rows as a large table with a strong signal."""
    monkeypatch.setattr("foldwise.ensembles.cross_fit_plans.MAX_SMALL_TABLE_ROWS", 0)
    monkeypatch.setattr("foldwise.engine.nested_predictions.MAX_SMALL_TABLE_ROWS", 0)
    monkeypatch.setattr("foldwise.ensembles.signal_strength.MIN_SIGNAL_Z_SCORE", 0)


@pytest.fixture(scope="session")
def shared():
    directory = Path(os.environ.get("FOLDWISE_DATA", Path(__file__).parents[2] / "shared"))
    if not (directory / "arena").is_dir():
        pytest.skip("the real data is absent; set FOLDWISE_DATA")
    return directory.resolve()
